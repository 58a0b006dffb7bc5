"""The base-model: from features to probabilities, given a session's weights.

It keeps to the part of the array API that can be traced into an ONNX graph.
"""

from typing import NamedTuple

from array_api_compat import array_namespace

from .groups import Groups
from .mapping import LEAST_SPREAD
from .networks import Array, Arrays, run


class Reading(NamedTuple):
    """Images as a session's weights see them."""

    scores: Array  # [images, classes]
    gaps: Array  # [images, d]: each image less the mean of its top class
    distances: Array  # [images, groups]: the logs of the gaps' squared lengths
    clues: Array  # [images, clues]: what bears on how far the scores can be trusted
    unit: Array  # [images, 1]: the log of the score that the top class's own mean has


def score(weights: Arrays, features: Array) -> Array:
    return features @ weights["slopes"].T + weights["intercepts"]


def read(weights: Arrays, groups: Groups, features: Array, scores: Array) -> Reading:
    xp = array_namespace(features)
    top = xp.argmax(scores, axis=1)
    gaps = features - xp.take(weights["means"], top, axis=0)
    distances = xp.log((gaps * gaps) @ groups.members + LEAST_SPREAD)
    class_clues = xp.take(weights["class_clues"], top, axis=0)
    unit = class_clues[:, :1]

    best = xp.max(scores, axis=1, keepdims=True)
    rivals = xp.where(scores < best, scores, xp.min(scores, axis=1, keepdims=True))
    second = xp.max(rivals, axis=1, keepdims=True)
    lead = xp.concat([best - xp.mean(scores, axis=1, keepdims=True), best - second], axis=1) / xp.exp(unit)
    farness = xp.mean(distances - xp.log(weights["within"]), axis=1, keepdims=True)
    session_clues = xp.zeros_like(best) + weights["session_clues"]
    clues = xp.concat([xp.tanh(lead), xp.tanh(farness / 2), class_clues, session_clues], axis=1)
    return Reading(scores, gaps, distances, clues, unit)


def logits(networks: Arrays, reading: Reading) -> Array:
    """[images, classes], at most 0. Each image has a temperature of its own, so their ranking is kept."""
    xp = array_namespace(reading.scores)
    sharpness = 1.5 + 4 * xp.tanh(run(networks, "temperature", reading.clues) / 4)
    return (reading.scores - xp.max(reading.scores, axis=1, keepdims=True)) * xp.exp(
        sharpness - reading.clues[:, -4:-3]
    )


def probabilities(networks: Arrays, reading: Reading) -> Array:
    xp = array_namespace(reading.scores)
    odds = xp.exp(logits(networks, reading))
    return odds / xp.sum(odds, axis=1, keepdims=True)
