"""The tables that one run prints."""

from collections.abc import Sequence

from support.tables import text_table

from .record import Record
from .results import Comparison, Figure, Finding, RowResult, Verdict, summarise
from .rows import Row, Sweep, size_name
from .sampling import DISTANCES, Series
from .scale import CHECKS


def number(value: float, digits: int = 3) -> str:
    """With that many significant digits, and never an exponent."""
    if abs(value) < 0.01:
        return f"{value:.3f}"
    rounded = f"{value:#.{digits}g}"
    return f"{value:.0f}" if "e" in rounded else rounded.rstrip(".")


def amount(figure: str, unit: str) -> str:
    return f"{figure}{'' if unit == 'x' or unit.startswith('%') else ' '}{unit}"


def _spread(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    low, high = number(figure.low), number(figure.high)
    return f"{number(figure.median)} ({low} to {high}, n={figure.samples})"


def _verdict(row: Row, verdict: Verdict) -> str:
    goal = verdict.goal
    limit = f"+{goal.limit:g} {row.unit}" if goal.added else f"{goal.limit:g}x"
    against = " of bare" if goal.against == "bare" else ""
    ratio = f" ({verdict.ratio:.2f}x)" if against and verdict.ratio else ""
    return f"{'<=' if row.is_time else '>='} {limit}{against} {verdict.outcome}{ratio}"


def _summary_line(row: Row, comparison: Comparison) -> list[str]:
    reference, bare = comparison.reference, comparison.bare
    return [
        f"{row.title}, {row.unit}",
        "one" if row.depth else comparison.distance,
        _spread(comparison.weft),
        f"{number(reference.median)} {reference.name}" if reference else "-",
        number(bare.median) if bare else "-",
        f"{comparison.ratio:.2f}x" if comparison.ratio else "-",
        ", ".join(_verdict(row, verdict) for verdict in comparison.targets) or "-",
    ]


def _failures(everyone: Sequence[Series]) -> list[str]:
    return [f"{s.name} failed: {s.error.splitlines()[0]}" for s in everyone if s.error]


def row_details(result: RowResult) -> str:
    """Every contestant's median and range in one row."""
    row = result.row
    distances = DISTANCES[:1] if row.depth else DISTANCES
    lines = [[row.unit, *(["one core"] if row.depth else distances), "dropped"]]
    for series in result.series:
        dropped = sum(sample.distance is None for sample in series.samples)
        lines.append(
            [series.name, *(_spread(summarise(series, d)) for d in distances), str(dropped)]
        )
    return "\n".join([f"{row.section}: {row.title}", text_table(lines), *_failures(result.series)])


def sweep_details(sweep: Sweep, everyone: Sequence[Series]) -> str:
    cells: dict[str, list[str]] = {}
    for series in everyone:
        figures = (summarise(series, distance) for distance in DISTANCES)
        medians = (number(figure.median) if figure else "-" for figure in figures)
        cells.setdefault(series.name, []).append(" / ".join(medians))
    header = [f"{sweep.row.unit}, near / far", *map(size_name, sweep.sizes)]
    table = text_table([header, *([name, *line] for name, line in cells.items())])
    return "\n".join([sweep.row.title, table, *_failures(everyone)])


def findings_table(findings: Sequence[Finding]) -> str:
    lines = [
        [
            finding.title,
            amount(number(finding.value), finding.unit),
            finding.detail or "-",
            f"<= {amount(f'{finding.limit:g}', finding.unit)} {finding.outcome}",
        ]
        for finding in findings
    ]
    return text_table([["Case", "Weft", "Detail", "Target"], *lines])


def summary(record: Record) -> dict[str, str]:
    """A table for each section that has figures, by its title."""
    header = ["Case", "Cores", "Weft", "Best peer", "Bare", "Ratio", "Target"]
    sections: dict[str, list[list[str]]] = {}
    for result in record.results():
        for comparison in result.comparisons():
            sections.setdefault(result.row.section, []).append(
                _summary_line(result.row, comparison)
            )
    tables = {title: text_table([header, *lines]) for title, lines in sections.items()}
    if findings := [finding for name in CHECKS for finding in record.scale.get(name, [])]:
        tables["Scale and restarts"] = findings_table(findings)
    return tables
