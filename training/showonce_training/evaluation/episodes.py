"""Draws episodes. They hold rows of an image set, never features, so every method can meet the same ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from showonce_models.arrays import Integers
from showonce_models.errors import ModelError

QUERIES = 40  # images asked per class, where a set has no test split
STREAM_CLASSES = 4
STREAM_STEPS = 20
DRIFT_SUBCLASSES = 4


class CannotEvaluate(ModelError):
    """The images or the model do not suit the protocol."""


class Labelled(NamedTuple):
    rows: Integers  # [images]
    class_ids: Integers  # [images]

    @classmethod
    def of(cls, rows_per_class: Sequence[Integers] | Integers) -> "Labelled":
        sizes = [len(rows) for rows in rows_per_class]
        return cls(np.concatenate(list(rows_per_class)), np.repeat(np.arange(len(sizes)), sizes))


class Step(NamedTuple):
    """Teach these shots, each at most one image a class, and then ask."""

    shots: list[Labelled]
    asked: Labelled


Episode: TypeAlias = list[Step]


@dataclass(frozen=True)
class Streams:
    """Steady or Drift episodes as arrays of rows. A class's id is its place on the `classes` axis."""

    taught: Integers  # [episodes, steps, classes]
    asked: Integers  # [episodes, classes, subclasses, queries]

    def asked_after(self, step: int) -> Integers:
        """[episodes, classes, queries]: those of the subclasses seen up to `step`, which counts from 0."""
        episodes, classes, subclasses, _ = self.asked.shape
        seen = 1 + step * subclasses // self.taught.shape[1]
        return self.asked[:, :, :seen].reshape(episodes, classes, -1)

    def episodes(self) -> list[Episode]:
        asked = [self.asked_after(step) for step in range(self.taught.shape[1])]
        return [
            [
                Step([Labelled.of(shot[:, None])], Labelled.of(asked[step][index]))
                for step, shot in enumerate(shots)
            ]
            for index, shots in enumerate(self.taught)
        ]


def streams(
    labels: NDArray[np.str_],
    episodes: int,
    seed: int = 0,
    subclasses: int = 1,
    steps: int = STREAM_STEPS,
    queries: int = QUERIES,
) -> Streams:
    """Steady (Huber 2020, 5.2), or with `DRIFT_SUBCLASSES` Drift (5.3), where subclasses take turns."""
    random = np.random.default_rng(seed)
    pools = rows_by_class(labels)
    each = steps // subclasses
    _require(pools, classes=STREAM_CLASSES * subclasses, images=each + queries)
    drawn = np.array(
        [
            [random.choice(pools[chosen], each + queries, replace=False) for chosen in classes]
            for classes in (
                random.choice(len(pools), STREAM_CLASSES * subclasses, replace=False) for _ in range(episodes)
            )
        ]
    ).reshape(episodes, STREAM_CLASSES, subclasses, -1)
    taught = drawn[..., :each].reshape(episodes, STREAM_CLASSES, -1).transpose(0, 2, 1)
    return Streams(taught, drawn[..., each:])


def rows_by_class(labels: NDArray[np.str_]) -> list[Integers]:
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _require(pools: Sequence[Integers], classes: int, images: int) -> None:
    smallest = min(map(len, pools), default=0)
    if len(pools) < classes or smallest < images:
        raise CannotEvaluate(
            f"This needs {classes} classes or more, each of {images} images or more; "
            f"there are {len(pools)}, and the smallest has {smallest}."
        )
