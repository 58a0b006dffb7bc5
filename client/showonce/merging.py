"""Joins the answers to a split upload into the one that a single request would have had."""

from collections.abc import Sequence
from typing import TypeVar

from .schemas import Classified, Correction, Forgotten, Learned, ProblemItem, Suspect

Item = TypeVar("Item", Correction, Suspect, ProblemItem)


def shifted(items: Sequence[Item], part: slice) -> list[Item]:
    return [item.model_copy(update={"index": part.start + item.index}) for item in items]


def learned(answers: Sequence[Learned], parts: Sequence[slice]) -> Learned:
    pairs = list(zip(answers, parts, strict=True))
    return answers[-1].model_copy(
        update={
            **_totals(answers, "learned", "duplicates", "relabelled"),
            "corrections": [item for answer, part in pairs for item in shifted(answer.corrections, part)],
            "suspects": [item for answer, part in pairs for item in shifted(answer.suspects, part)],
            "receipts": [receipt for answer in answers for receipt in answer.receipts or ()] or None,
        }
    )


def forgotten(answers: Sequence[Forgotten]) -> Forgotten:
    return answers[-1].model_copy(update=_totals(answers, "forgotten", "not_found"))


def classified(answers: Sequence[Classified]) -> Classified:
    predictions = [prediction for answer in answers for prediction in answer.predictions]
    return answers[-1].model_copy(update={"predictions": predictions})


def _totals(answers: Sequence[Learned | Forgotten], *counts: str) -> dict[str, int]:
    totals = {count: sum(getattr(answer, count) for answer in answers) for count in counts}
    return totals | {"exact": all(answer.exact for answer in answers)}
