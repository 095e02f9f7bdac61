"""The tables that one run prints."""

from collections.abc import Sequence

from support.tables import text_table

from .record import Record
from .results import Comparison, Figure, Finding, RowResult, SweepResult, Verdict, summarise
from .rows import Goal, Row, size_name
from .sampling import DISTANCES, Series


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


def goal_text(row: Row, goal: Goal) -> str:
    limit = f"+{goal.limit:g} {row.unit}" if goal.added else f"{goal.limit:g}x"
    return f"{'<=' if row.is_time else '>='} {limit}{' of bare' if goal.against == 'bare' else ''}"


def _verdict(row: Row, verdict: Verdict) -> str:
    ratio = f" ({verdict.ratio:.2f}x)" if verdict.goal.against == "bare" and verdict.ratio else ""
    return f"{goal_text(row, verdict.goal)} {verdict.outcome}{ratio}"


def _summary_line(row: Row, comparison: Comparison) -> list[str]:
    reference, bare = comparison.reference, comparison.bare
    return [
        f"{row.title}, {row.unit}",
        comparison.distance if row.minds_distance else "any",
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
    distances = DISTANCES if row.minds_distance else DISTANCES[:1]
    lines = [[row.unit, *(distances if row.minds_distance else ["any distance"]), "dropped"]]
    for series in result.series:
        dropped = sum(sample.distance is None for sample in series.samples)
        lines.append(
            [series.name, *(_spread(summarise(series, d)) for d in distances), str(dropped)]
        )
    return "\n".join([f"{row.section}: {row.title}", text_table(lines), *_failures(result.series)])


def sweep_details(result: SweepResult) -> str:
    """Every contestant's medians at each size, and Weft's ratios to the best of the others."""
    row = result.sweep.row
    distances = DISTANCES if row.minds_distance else DISTANCES[:1]
    cells: dict[str, list[str]] = {}
    for series in result.series:
        figures = (summarise(series, distance) for distance in distances)
        medians = (number(figure.median) if figure else "-" for figure in figures)
        cells.setdefault(series.name, []).append(" / ".join(medians))
    ratios = {size: each.ratio for size, each in result.comparisons().items() if each.ratio}
    if row.targets and ratios:
        name = f"Ratio, {result.distance}" if row.minds_distance else "Ratio"
        cells[name] = [f"{ratios[size]:.2f}x" if size in ratios else "-" for size in result.sizes]
    corner = f"{row.unit}, near / far" if row.minds_distance else row.unit
    header = [corner, *map(size_name, result.sizes)]
    table = text_table([header, *([name, *line] for name, line in cells.items())])
    return "\n".join([row.title, table, *_failures(result.series)])


def limits_text(finding: Finding) -> str:
    """Empty if it has none."""
    bounds = [(">=", finding.least), ("<=", finding.limit)]
    parts = [f"{sign} {amount(f'{at:g}', finding.unit)}" for sign, at in bounds if at is not None]
    return " and ".join(parts)


def findings_table(findings: Sequence[Finding]) -> str:
    lines = [
        [
            finding.title,
            amount(number(finding.value), finding.unit),
            finding.detail or "-",
            f"{limits} {finding.outcome}" if (limits := limits_text(finding)) else "-",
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
    return tables | {title: findings_table(found) for title, found in record.findings().items()}
