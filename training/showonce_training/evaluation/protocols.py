"""The protocols that run on the benchmark sets as they are: Domains, Steady, Drift, Uneven and Unknown."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from showonce_models.arrays import Floats

from ..image_sets import ImageSet
from .baselines import Baseline, Peer
from .episodes import (
    DRIFT_SUBCLASSES,
    FAR,
    NEAR,
    STREAM_CLASSES,
    STREAM_STEPS,
    CannotEvaluate,
    benchmark_pools,
    growing,
    streams,
    uneven,
    with_unknowns,
)
from .methods import Answers, Method, Served, taking
from .report import Report, Table

CALIBRATION_BINS = 15
FEW, MANY = 3, 100
# Classes and shots taught → the share of known images that a baseline's threshold is set to refuse.
UNKNOWN_CASES = {(5, 5): 0.03, (5, 1): 0.05, (1, 5): 0.05}


def read_benchmark(data: Path, name: str) -> ImageSet:
    file = data / f"{name}.parquet"
    if not file.is_file():
        raise CannotEvaluate(f"{file} does not exist; DATA is the folder that holds the sets' Parquet files.")
    images = ImageSet.read(file)
    return images.only("test") if name == "mini-imagenet" else images  # the other splits are meta-trained on


def domains(
    sets: Sequence[ImageSet], methods: Sequence[Method], shots: Sequence[int], episodes: int, seed: int
) -> Report:
    shots = sorted(set(shots))
    columns = list(map(str, shots))
    accuracies, calibrations = [], []
    for images, pools in [(images, benchmark_pools(images, shots[-1])) for images in sets]:
        random = generator(seed, images)
        drawn = [growing(pools, shots, random) for _ in range(episodes)]
        accuracies.append(Table(f"{images.name}: accuracy by shots", columns))
        calibrations.append(Table(f"{images.name}: calibration error by shots", columns, decimals=3))
        for method in taking(len(pools), methods):
            answers = method.run(method.features(images), drawn)
            accuracies[-1].add(method.name, [[step.accuracy for step in episode] for episode in answers])
            if method.gives_probabilities:
                errors = [calibration_error(step) for step in zip(*answers, strict=True)]
                calibrations[-1].add(method.name, np.transpose(errors))
    accuracy = Table.mean_of("Domains: accuracy by shots", accuracies)
    calibration = Table.mean_of("Domains: calibration error by shots", calibrations)
    per_set = [table for pair in zip(accuracies, calibrations, strict=True) for table in pair]
    return Report([*per_set, calibration, *beside_peer(accuracy.summary(columns))], [accuracy, *accuracies])


def calibration_error(episodes: Sequence[Answers]) -> Floats:
    """Each episode's part in the expected calibration error of all their answers together.

    One episode has too few answers to fill the bins: its own error would be mostly noise. So each bin's sign
    comes from all episodes, and the mean of the parts is the pooled error.
    """
    gaps = np.array(
        [
            np.histogram(a.confidence, CALIBRATION_BINS, (0, 1), weights=a.confidence - (a.top == a.truth))[0]
            / len(a.truth)
            for a in episodes
        ]
    )
    parts: Floats = gaps @ np.sign(gaps.sum(axis=0))
    return parts


def stream(images: ImageSet, methods: Sequence[Method], drifting: bool, episodes: int, seed: int) -> Report:
    drawn = streams(images.labels, episodes, seed, DRIFT_SUBCLASSES if drifting else 1).episodes()
    steps = [str(step + 1) for step in range(STREAM_STEPS)]
    curve = Table(f"{'Drift' if drifting else 'Steady'}: accuracy by shots", steps)
    for method in taking(STREAM_CLASSES, methods):
        answers = method.run(method.features(images), drawn)
        curve.add(method.name, [[step.accuracy for step in episode] for episode in answers])
    return Report(beside_peer(curve.summary(["1", "5", "10", "20"])), [curve], logarithmic=False)


def uneven_classes(sets: Sequence[ImageSet], methods: Sequence[Method], episodes: int, seed: int) -> Report:
    tables = []
    for images, pools in [(images, benchmark_pools(images, MANY)) for images in sets]:
        random = generator(seed, images)
        drawn = [uneven(pools, index % len(pools), FEW, MANY, random) for index in range(episodes)]
        tables.append(Table(f"{images.name}: mean recall", [f"{FEW} of each", f"{MANY} of one", "change"]))
        for method in taking(len(pools), methods):
            answers = method.run(method.features(images), drawn)
            recalls = np.array([[step.mean_recall for step in episode] for episode in answers])
            tables[-1].add(method.name, np.column_stack([recalls, np.diff(recalls)]))
    return Report([*tables, Table.mean_of("Uneven: mean recall", tables)])


def unknown(sets: Sequence[ImageSet], methods: Sequence[Method], episodes: int, seed: int) -> Report:
    if len(sets) < 2:
        raise CannotEvaluate("Far unknowns come from other sets, so this needs two sets or more.")
    for method in methods:
        if isinstance(method, Served) and not method.learner.knows_unknown:
            raise CannotEvaluate(f"The model {method.name} never answers unknown.")
    rows = np.split(np.arange(sum(map(len, sets))), np.cumsum([len(images) for images in sets])[:-1])
    features = [np.concatenate([method.features(images) for images in sets]) for method in methods]
    per_set, means = [], []
    for (classes, shots), allowance in UNKNOWN_CASES.items():
        drawn = []
        for index, images in enumerate(sets):
            pools, random = benchmark_pools(images, shots, rows[index][0]), generator(seed, images)
            others = rows[:index] + rows[index + 1 :]
            drawn += [with_unknowns(pools, others, classes, shots, random) for _ in range(episodes)]
        mean = Table(f"{classes}-class, {shots}-shot: refused, %", ["known", "far", "near"])
        detail = replace(mean, title=f"{mean.title}, by set", rows={})
        for method, all_features in zip(methods, features, strict=True):
            answers = [only_step for (only_step,) in method.run(all_features, drawn)]
            if isinstance(method, Baseline):
                answers = _refusing_in_hindsight(answers, allowance)
            refused = np.reshape([_refused(step) for step in answers], (len(sets), episodes, -1))
            mean.add(method.name, refused.mean(axis=0))
            if isinstance(method, Served):
                for images, shares in zip(sets, refused, strict=True):
                    detail.add(f"{method.name} on {images.name}", shares)
        per_set.append(detail)
        means.append(mean)
    return Report([*per_set, *means])


def _refusing_in_hindsight(episodes: Sequence[Answers], allowance: float) -> list[Answers]:
    """A baseline has no threshold, so it is given the one that refuses this share of the known images."""
    known = [answers.confidence[answers.truth >= 0] for answers in episodes]
    weights = np.concatenate([np.full(len(part), 1 / len(part)) for part in known])
    threshold = np.quantile(np.concatenate(known), allowance, weights=weights, method="inverted_cdf")
    return [answers._replace(unknown=answers.confidence < threshold) for answers in episodes]


def _refused(answers: Answers) -> list[float]:
    truth = answers.truth
    return [100 * answers.unknown[kind].mean() for kind in (truth >= 0, truth == FAR, truth == NEAR)]


def beside_peer(table: Table) -> list[Table]:
    return [table, table.against(Peer.name)] if Peer.name in table.rows else [table]


def generator(seed: int, images: ImageSet) -> np.random.Generator:
    """A set's episodes are the same whichever other sets are run."""
    return np.random.default_rng([seed, *images.name.encode(errors="replace")])
