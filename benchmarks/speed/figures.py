"""A measured figure beside what it is compared with, and the table of a case's figures."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from rich import box
from rich.table import Column, Table


@dataclass(frozen=True)
class Figure:
    """A target bounds the ratio or, where there is nothing to compare with, the value."""

    name: str
    value: float
    reference: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self) -> float | None:
        return self.value / self.reference if self.reference else None

    @property
    def met(self) -> bool | None:
        judged = self.value if self.ratio is None else self.ratio
        if self.at_least is not None:
            return judged >= self.at_least
        return None if self.at_most is None else judged <= self.at_most

    @property
    def target(self) -> str:
        unit = "" if self.reference is None else "×"
        bounds = {"≥": self.at_least, "≤": self.at_most}
        return "".join(f"{sign} {_number(bound)}{unit}" for sign, bound in bounds.items() if bound is not None)

    def as_json(self) -> dict[str, Any]:
        return asdict(self) | {"ratio": self.ratio, "met": self.met}


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(title: str, against: str, figures: Sequence[Figure], caption: str) -> Table:
    numbers = [Column(header, justify="right") for header in ("showonce", against, "ratio" * bool(against), "target")]
    rows = Table("", *numbers, "", title=title, caption=caption, box=box.SIMPLE_HEAD, min_width=80)
    rows.title_justify = rows.caption_justify = "left"
    verdicts = {True: "[green]met", False: "[red]missed", None: ""}
    for figure in figures:
        ratio = "" if figure.ratio is None else f"{_number(figure.ratio)}×"
        values = _number(figure.value), _number(figure.reference)
        rows.add_row(figure.name, *values, ratio, figure.target, verdicts[figure.met])
    return rows
