"""One task of a session: tune its tail if that is safe and helps, and choose the exemplars to keep."""

import math
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import load_file

from showonce_models.arrays import Floats, Integers, Tensors
from showonce_models.backbones import Device
from showonce_models.exports import Export
from showonce_models.extractor import Extractor, Loader
from showonce_models.learner import ReversibleLearner
from showonce_models.proxies import embedding

from .heads import Heads
from .losses import adaptive_factor
from .memory import herd
from .tail import EPOCHS, Tail, TokenFile, tune
from .training import BALANCING_EPOCHS

Mask = NDArray[np.bool_]

HOLD_OUT_ONE_IN = 5
MOST_HELD_OUT = 2000
FEWEST_HELD_OUT = 10
FEWEST_TO_CARRY = 400
# What an image costs in one pass, where extracting it costs 1.
TUNING_COST = 1.0
BALANCING_COST = 0.005


@dataclass(frozen=True)
class TaskImage:
    load: Loader
    class_id: int
    is_exemplar: bool  # replayed from an earlier task, as opposed to uploaded with this one
    learned: bool  # already counted in the session's state


@dataclass(frozen=True)
class TaskOutcome:
    tail: Tensors | None  # in float16; None where the classes go on the unchanged extractor
    reason: str  # why it was or was not tuned, as one sentence for the user
    heads: Tensors  # for the extractor that results; empty where no exemplars are kept
    before: Floats  # [images, d]: the learner's features under the session's current tail
    after: Floats | None  # the same under `tail`
    exemplars: list[int]  # the positions of the images to keep
    accuracy_before: float | None  # on the held-out uploads, if there are any
    accuracy_after: float | None  # under the tuned tail, kept or not; None if there was no tuning
    held_out: int


def carried(
    learner: ReversibleLearner,
    state: Tensors,
    before: Floats,
    after: Floats,
    class_ids: Integers,
    exact_rows: Mask,
) -> Tensors:
    """A state that holds all these images, moved to the tuned tail's features.

    The `exact_rows`, whose `before` are the very features that were added, are swapped for their `after`.
    All else that the state holds is carried by the learner's estimate.
    """
    if not exact_rows.any():
        return learner.carry(state, before, after)
    rest = learner.forget(state, before[exact_rows], class_ids[exact_rows], exact=True)
    return learner.update(learner.carry(rest, before, after), after[exact_rows], class_ids[exact_rows])


def run_task(
    images: Sequence[TaskImage],
    *,
    learner: ReversibleLearner,
    extractor: Extractor[Any],
    export: Export,
    device: Device,
    state: Tensors,
    counts: dict[int, int],
    tail: Tensors | None,
    heads: Tensors,
    exemplars_per_class: int,
    report: Callable[[float], None],
    seed: int = 0,
) -> TaskOutcome:
    """`state`, `counts`, `tail` (None for the stock one) and `heads` are the session's, and stay as they are.

    `report` is given the fraction done about twice a second, and may raise to cancel.
    """
    torch.manual_seed(seed)
    class_ids = np.array([image.class_id for image in images])
    held_out = _hold_out(images, seed)
    reason = _obstacle(class_ids, held_out, counts)
    kept = sum(min(count, exemplars_per_class) for count in Counter(class_ids.tolist()).values())
    tuning_work = 0 if reason else len(images) + (~held_out).sum() * EPOCHS * TUNING_COST
    progress = _Progress(report, len(images) + tuning_work + kept * BALANCING_EPOCHS * BALANCING_COST)

    def extract(weights: Tensors | None, tokens: TokenFile | None) -> _Extracted:
        stage = None if weights is None else extractor.open_tail(weights)
        features, embeddings = [], []
        for extraction in extractor.stream((image.load for image in images), stage, tokens is not None):
            features.append(learner.features(extraction.pooled[None])[0])
            embeddings.append(embedding(extraction.pooled, export.backbone).copy())
            if tokens is not None and extraction.tokens is not None:
                tokens.append(extraction.tokens)
            progress.advance(1)
        return _Extracted(np.stack(features), np.stack(embeddings))

    tuned_tail = after = right_before = right_after = None
    with tempfile.TemporaryFile() as file:
        tokens = TokenFile(file, export.backbone, torch.device(device))
        before = extract(tail, None if reason else tokens)
        trial = _Trial.of(learner, state, images, before.features, held_out)
        right_before = trial.right_before()
        if not reason and right_before.all():
            reason = "The extractor was not tuned: it already gets every held-out image right."
        if not reason:
            rows = np.flatnonzero(~held_out)
            new_heads = Heads.extending(heads, before.embeddings[rows], class_ids[rows], seed)
            network = Tail(tail or load_file(export.tail_weights))
            uploaded = {image.class_id for image in images if not image.is_exemplar}
            factor = adaptive_factor(len(uploaded | counts.keys()), len(uploaded))
            targets = new_heads.columns(class_ids[rows])
            progress.follow(tune(network, new_heads.classifier, tokens, rows, targets, factor), TUNING_COST)
            tuned_tail = network.weights()
    if tuned_tail is not None:
        after = extract(tuned_tail, None)
        right_after = trial.right_after(after.features)
        helps, reason = _verdict(right_before, right_after)
        if not helps:
            tuned_tail = after = None
    if after is None:
        new_heads = Heads.extending(heads, before.embeddings, class_ids, seed)

    embeddings = (after or before).embeddings
    classes = [np.flatnonzero(class_ids == class_id) for class_id in new_heads.class_ids]
    exemplars = np.concatenate([rows[herd(embeddings[rows], exemplars_per_class)] for rows in classes])
    if kept:
        progress.follow(new_heads.balance(embeddings[exemplars], class_ids[exemplars]), BALANCING_COST)
    return TaskOutcome(
        tail=tuned_tail,
        reason=reason or "",
        heads=new_heads.tensors(embeddings[exemplars], class_ids[exemplars]) if kept else {},
        before=before.features,
        after=after and after.features,
        exemplars=exemplars.tolist(),
        accuracy_before=float(right_before.mean()) if held_out.any() else None,
        accuracy_after=None if right_after is None else float(right_after.mean()),
        held_out=int(held_out.sum()),
    )


class _Extracted(NamedTuple):
    features: Floats
    embeddings: Floats


def _hold_out(images: Sequence[TaskImage], seed: int) -> Mask:
    """Every fifth upload of each class, in a random order."""
    seen: Counter[int] = Counter()
    rows = []
    for row in np.random.default_rng(seed).permutation(len(images)):
        if not images[row].is_exemplar:
            seen[images[row].class_id] += 1
            if seen[images[row].class_id] % HOLD_OUT_ONE_IN == 0:
                rows.append(row)
    return np.isin(np.arange(len(images)), rows[:MOST_HELD_OUT])


def _obstacle(class_ids: Integers, held_out: Mask, counts: dict[int, int]) -> str | None:
    present = set(class_ids.tolist())
    absent = len(counts.keys() - present)
    if absent and len(class_ids) < FEWEST_TO_CARRY:
        return "The extractor was not tuned: the task is too small to carry the classes without exemplars."
    if len(present) < 2:
        return "The extractor was not tuned: that takes images of at least two classes."
    if held_out.sum() < FEWEST_HELD_OUT:
        return "The extractor was not tuned: there are too few images to tell whether that would help."
    return None


def _verdict(right_before: Mask, right_after: Mask) -> tuple[bool, str]:
    gained, lost = int((right_after & ~right_before).sum()), int((right_before & ~right_after).sum())
    helps = gained - lost > math.sqrt(gained + lost)
    tally = f"of {len(right_before)} held-out images, tuning put {gained} right and {lost} wrong"
    return helps, f"The extractor was {'tuned' if helps else 'left unchanged'}: {tally}."


@dataclass(frozen=True)
class _Trial:
    """The session as it would be published, but for the held-out images, which it is then asked about."""

    learner: ReversibleLearner
    state: Tensors
    before: Floats
    class_ids: Integers
    held_out: Mask

    @classmethod
    def of(
        cls,
        learner: ReversibleLearner,
        state: Tensors,
        images: Sequence[TaskImage],
        before: Floats,
        held_out: Mask,
    ) -> "_Trial":
        class_ids = np.array([image.class_id for image in images])
        learned = np.array([image.learned for image in images])
        if learned.any():
            state = learner.forget(state, before[learned], class_ids[learned], exact=False)
        state = learner.update(state or learner.start(), before[~held_out], class_ids[~held_out])
        return cls(learner, state, before, class_ids, held_out)

    def right_before(self) -> Mask:
        return self._right(self.state, self.before)

    def right_after(self, after: Floats) -> Mask:
        taught = ~self.held_out
        state = carried(
            self.learner,
            self.state,
            self.before[taught],
            after[taught],
            self.class_ids[taught],
            taught[taught],
        )
        return self._right(state, after)

    def _right(self, state: Tensors, features: Floats) -> Mask:
        if not self.held_out.any():
            return self.held_out[:0]
        top = self.learner.predict(self.learner.weights(state), features[self.held_out]).top
        right: Mask = top == self.class_ids[self.held_out]
        return right


class _Progress:
    def __init__(self, report: Callable[[float], None], work: float) -> None:
        self._report = report
        self._work = work
        self._done = 0.0
        self._due = 0.0

    def advance(self, work: float) -> None:
        self._done += work
        if time.monotonic() >= self._due:
            self._report(min(self._done / self._work, 1.0))
            self._due = time.monotonic() + 0.5

    def follow(self, batches: Iterable[int], cost: float) -> None:
        for images in batches:
            self.advance(images * cost)
