"""From samples to medians, ratios and verdicts."""

import itertools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from .rows import Goal, Row, Sweep, size_name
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
    """One figure that has limits and no contestants."""

    title: str
    value: float
    unit: str
    limit: float | None  # The most that it may be.
    detail: str = ""
    least: float | None = None
    complete: bool = True  # False if a measurement that is missing could change the outcome.

    @property
    def outcome(self) -> str:
        too_high = self.limit is not None and self.value > self.limit
        too_low = self.least is not None and self.value < self.least
        return "missed" if too_high or too_low else "met" if self.complete else "open"


@dataclass(frozen=True)
class RowResult:
    row: Row
    series: Sequence[Series]

    def comparisons(self) -> list[Comparison]:
        return [found for distance in DISTANCES if (found := self.compare(distance))]

    def compare(self, distance: str) -> Comparison | None:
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


@dataclass(frozen=True)
class SweepResult:
    sweep: Sweep
    series: Sequence[Series]

    @property
    def distance(self) -> str:
        """The one at which most points have samples."""

        def coverage(distance: str) -> tuple[int, int]:
            counts = [len(series.figures(distance)) for series in self.series]
            return sum(count > 0 for count in counts), sum(counts)

        return max(DISTANCES, key=coverage)

    @property
    def sizes(self) -> list[int]:
        return sorted({series.size for series in self.series})

    def comparisons(self) -> dict[int, Comparison]:
        """By size, for the sizes at which Weft has a sample at that distance."""
        found = {}
        for size in self.sizes:
            everyone = [series for series in self.series if series.size == size]
            if comparison := RowResult(self.sweep.row_at(size), everyone).compare(self.distance):
                found[size] = comparison
        return found

    def findings(self) -> list[Finding]:
        """The worst size against the best peer, and the steepest fall from a smaller size."""
        row, comparisons = self.sweep.row, self.comparisons()
        whole = set(comparisons) >= set(self.sweep.sizes)
        found = []
        ratios = {size: each.ratio for size, each in comparisons.items() if each.ratio}
        if row.targets and ratios:
            size = min(ratios, key=ratios.__getitem__)
            judged = all(each.targets[0].outcome != "open" for each in comparisons.values())
            found.append(
                Finding(
                    f"{row.title}: the worst size against the best peer",
                    ratios[size],
                    "x",
                    limit=None,
                    detail=f"at {size_name(size)}",
                    least=row.targets[0].limit,
                    complete=whole and judged,
                )
            )
        falls = {
            (smaller, larger): comparisons[larger].weft.median / comparisons[smaller].weft.median
            for smaller, larger in itertools.combinations(comparisons, 2)
        }
        if self.sweep.least_of_smaller and falls:
            smaller, larger = min(falls, key=falls.__getitem__)
            found.append(
                Finding(
                    f"{row.title}: the worst size against a smaller one",
                    falls[smaller, larger],
                    "x",
                    limit=None,
                    detail=f"{size_name(larger)} against {size_name(smaller)}",
                    least=self.sweep.least_of_smaller,
                    complete=whole,
                )
            )
        return found


def summarise(series: Series, distance: str) -> Figure | None:
    figures = series.figures(distance)
    if not figures:
        return None
    median = statistics.median(figures)
    return Figure(series.name, median, min(figures), max(figures), len(figures))
