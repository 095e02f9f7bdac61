"""Results as text, Markdown or JSON."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

from support.tables import markdown_table, text_table

from .restart import Restarts
from .results import Comparison, Figure, RowResult, Verdict, summarise
from .rows import Row
from .sampling import DISTANCES

_Table = Callable[[Sequence[Sequence[str]]], str]


def _number(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:#.3g}".rstrip(".")


def _spread(figure: Figure | None) -> str:
    if figure is None:
        return "-"
    low, high = _number(figure.low), _number(figure.high)
    return f"{_number(figure.median)} ({low} to {high}, n={figure.samples})"


def _verdict(row: Row, verdict: Verdict) -> str:
    goal = verdict.goal
    limit = f"+{goal.limit:g} {row.unit}" if goal.added else f"{goal.limit:g}x"
    against = " of bare" if goal.against == "bare" else ""
    return f"{'<=' if row.is_time else '>='} {limit}{against} {verdict.outcome}"


def _summary_line(row: Row, comparison: Comparison) -> list[str]:
    reference, bare = comparison.reference, comparison.bare
    return [
        row.title,
        "one" if row.depth else comparison.distance,
        f"{_number(comparison.weft.median)} {row.unit}",
        f"{_number(reference.median)} {reference.name}" if reference else "-",
        _number(bare.median) if bare else "-",
        f"{comparison.ratio:.2f}x" if comparison.ratio else "-",
        _verdict(row, comparison.first) if comparison.first else "-",
        ", ".join(_verdict(row, verdict) for verdict in comparison.targets) or "-",
    ]


def _summary(results: Sequence[RowResult], table: _Table, heading: str) -> list[str]:
    header = ["Case", "Cores", "Weft", "Best peer", "Bare", "Ratio", "First", "Target"]
    blocks = []
    for section in dict.fromkeys(result.row.section for result in results):
        chosen = [result for result in results if result.row.section == section]
        lines = [_summary_line(r.row, c) for r in chosen for c in r.comparisons()]
        if lines:
            blocks += [heading + section, table([header, *lines])]
    return blocks


def details(result: RowResult, table: _Table = text_table, heading: str = "") -> str:
    """Every contestant's median and range in one row."""
    row = result.row
    distances = DISTANCES[:1] if row.depth else DISTANCES
    lines = [[row.unit, *(["one core"] if row.depth else distances), "dropped"]]
    failures = []
    for series in result.series:
        name = series.contestant.name
        dropped = sum(sample.distance is None for sample in series.samples)
        lines.append([name, *(_spread(summarise(series, d)) for d in distances), str(dropped)])
        if series.error:
            failures.append(f"{name} failed: {series.error.splitlines()[0]}")
    title = f"{heading}{row.section}: {row.title} ({row.id})"
    return "\n\n".join([title, table(lines), *failures])


def _restarts(restarts: Restarts | None, table: _Table, heading: str) -> list[str]:
    return [heading + "Restarts", restarts.as_table(table)] if restarts else []


def as_text(
    setting: Mapping[str, str], results: Sequence[RowResult], restarts: Restarts | None
) -> str:
    about = "\n".join(f"{name}: {value}" for name, value in setting.items())
    summary = _summary(results, text_table, "") + _restarts(restarts, text_table, "")
    return "\n\n".join([about, *summary])


def as_markdown(
    setting: Mapping[str, str], results: Sequence[RowResult], restarts: Restarts | None
) -> str:
    about = "\n".join(f"- {name.capitalize()}: {value}" for name, value in setting.items())
    each_row = [details(result, markdown_table, "#### ") for result in results]
    summary = _summary(results, markdown_table, "### ") + _restarts(
        restarts, markdown_table, "### "
    )
    return "\n\n".join([about, *summary, "### Every contestant", *each_row])


def as_json(
    setting: Mapping[str, str], results: Sequence[RowResult], restarts: Restarts | None
) -> str:
    rows = [
        {
            **asdict(result.row),
            "unit": result.row.unit,
            "comparisons": [asdict(comparison) for comparison in result.comparisons()],
            "contestants": [
                {
                    "name": series.contestant.name,
                    "error": series.error,
                    "samples": [{**asdict(s), "distance": s.distance} for s in series.samples],
                }
                for series in result.series
            ],
        }
        for result in results
    ]
    resumed = restarts.milliseconds if restarts else []
    return json.dumps({"setting": setting, "rows": rows, "restart_milliseconds": resumed}, indent=2)
