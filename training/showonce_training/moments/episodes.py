"""Draws the small sessions that the mapping-model is trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from showonce_models.arrays import Floats, Integers

MOST_CLASSES = 100
MOST_SHOTS = 100
MOST_TAUGHT = 400
QUERIES = 96


@dataclass(frozen=True, eq=False)
class Domain:
    """Classes that one session could be asked to tell apart."""

    name: str
    classes: list[Floats]  # [images, values] each, two images at least
    # A fixed camera's first class is the good part, which every session is taught and sees most of.
    fixed_camera: bool = False


class Episode(NamedTuple):
    support: list[Floats]  # [shots, d] for each class
    queries: Floats  # [queries, d]
    labels: Integers  # [queries]
    untaught: list[Floats]  # the domain's other classes


def draw(domain: Domain, random: np.random.Generator, least_classes: int = 2) -> Episode:
    classes = _in_order(domain, random)
    modes = 1 if domain.fixed_camera or len(classes) < 16 or random.random() > 0.15 else random.integers(2, 5)
    shots = _log_uniform(1, min(MOST_SHOTS, modes * len(classes[0])), random)
    most = min(MOST_CLASSES, len(classes) // modes, MOST_TAUGHT // shots)
    count = _log_uniform(least_classes, most, random)
    taught = [np.concatenate(classes[i * modes : (i + 1) * modes]) for i in range(count)]

    counts = np.full(count, shots)
    if domain.fixed_camera:
        counts[1:] = random.integers(1, 6)
    elif random.random() < 0.3:
        counts = np.array([_log_uniform(1, 2 * shots, random) for _ in taught])
    support, queries = [], []
    for images, wanted in zip(taught, counts, strict=True):
        images = random.permutation(images)
        kept = min(wanted, len(images) - max(len(images) // 6, 1))
        support.append(images[:kept])
        queries.append(images[kept:][: -(-QUERIES // count)])
    labels = np.repeat(np.arange(count), [len(images) for images in queries])
    return Episode(support, np.concatenate(queries), labels, classes[count * modes :])


def some_images(classes: Sequence[Floats], count: int, random: np.random.Generator) -> Floats:
    chosen = (classes[index] for index in random.integers(len(classes), size=count))
    return np.stack([images[random.integers(len(images))] for images in chosen])


def _in_order(domain: Domain, random: np.random.Generator) -> list[Floats]:
    """Shuffled or, for a hard episode, the classes most like one of them first."""
    order = random.permutation(len(domain.classes))
    if domain.fixed_camera:
        order = np.concatenate([[0], order[order > 0]])
    elif random.random() < 0.4:
        samples = np.stack([domain.classes[index][:8].mean(axis=0) for index in order])
        order = order[np.argsort(np.linalg.norm(samples - samples[0], axis=1))]
    return [domain.classes[index] for index in order]


def _log_uniform(least: int, most: int, random: np.random.Generator) -> int:
    return int(np.exp(random.uniform(np.log(least), np.log(most + 1))))
