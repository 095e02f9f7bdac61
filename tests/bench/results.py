"""From samples to medians, ratios and verdicts."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .rows import Goal, Row
from .sampling import DISTANCES, Series


@dataclass(frozen=True)
class Figure:
    name: str
    median: float
    low: float
    high: float
    samples: int


@dataclass(frozen=True)
class Verdict:
    goal: Goal
    ratio: float | None
    # "met", "missed", or "open" if a missing sample could change the answer.
    outcome: str


@dataclass(frozen=True)
class Comparison:
    """One row at one distance."""

    distance: str
    weft: Figure
    reference: Figure | None  # The best peer, or whatever stands in for one.
    bare: Figure | None
    ratio: float | None
    targets: list[Verdict]


@dataclass(frozen=True)
class Finding:
    """One figure that has an upper limit and no contestants."""

    title: str
    value: float
    unit: str
    limit: float
    detail: str = ""

    @property
    def outcome(self) -> str:
        return "met" if self.value <= self.limit else "missed"


@dataclass(frozen=True)
class RowResult:
    row: Row
    series: Sequence[Series]

    def comparisons(self) -> list[Comparison]:
        return [found for distance in DISTANCES if (found := self._compare(distance))]

    def _compare(self, distance: str) -> Comparison | None:
        weft = self._best("weft", distance)
        if weft is None:
            return None
        reference = self._best("best peer", distance) or self._best("baseline", distance)
        return Comparison(
            distance,
            weft,
            reference,
            bare=self._best("bare", distance),
            ratio=weft.median / reference.median if reference else None,
            targets=[self._judge(goal, weft, distance) for goal in self.row.targets],
        )

    def _with_role(self, role: str) -> list[Series]:
        return [series for series in self.series if series.role == role]

    def _best(self, role: str, distance: str) -> Figure | None:
        figures = [f for series in self._with_role(role) if (f := summarise(series, distance))]
        return min(figures, key=lambda figure: self.row.cost(figure.median)) if figures else None

    def _judge(self, goal: Goal, weft: Figure, distance: str) -> Verdict:
        reference = self._best(goal.against, distance)
        if reference is None:
            return Verdict(goal, None, "open")
        ratio = weft.median / reference.median
        value = weft.median - reference.median if goal.added else ratio
        if value > goal.limit if self.row.is_time else value < goal.limit:
            return Verdict(goal, ratio, "missed")
        complete = all(series.figures(distance) for series in self._with_role(goal.against))
        return Verdict(goal, ratio, "met" if complete else "open")


def summarise(series: Series, distance: str) -> Figure | None:
    figures = series.figures(distance)
    if not figures:
        return None
    median = statistics.median(figures)
    return Figure(series.name, median, min(figures), max(figures), len(figures))
