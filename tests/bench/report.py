"""Results as text, Markdown or JSON."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict

from support.tables import markdown_table, text_table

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
    against = " of bare" if verdict.goal.against == "bare" else ""
    return f"{'<=' if row.is_time else '>='} {verdict.goal.ratio:g}x{against} {verdict.outcome}"


def _summary_line(row: Row, comparison: Comparison) -> list[str]:
    reference, bare = comparison.reference, comparison.bare
    return [
        row.title,
        comparison.distance,
        f"{_number(comparison.weft.median)} {row.unit}",
        f"{_number(reference.median)} {reference.name}" if reference else "-",
        _number(bare.median) if bare else "-",
        f"{comparison.ratio:.2f}x" if comparison.ratio else "-",
        _verdict(row, comparison.first) if comparison.first else "-",
        ", ".join(_verdict(row, verdict) for verdict in comparison.targets),
    ]


def _section(remote: bool) -> str:
    return "Two gateways over UDP" if remote else "One node"


def _summary(results: Sequence[RowResult], table: _Table, heading: str) -> list[str]:
    header = ["Case", "Cores", "Weft", "Best peer", "Bare", "Ratio", "First", "Target"]
    blocks = []
    for remote in (False, True):
        chosen = [result for result in results if result.row.remote == remote]
        lines = [_summary_line(r.row, c) for r in chosen for c in r.comparisons()]
        if lines:
            blocks += [heading + _section(remote), table([header, *lines])]
    return blocks


def details(result: RowResult, table: _Table = text_table, heading: str = "") -> str:
    """Every contestant's median and range in one row."""
    row = result.row
    lines = [[row.unit, *DISTANCES, "dropped"]]
    failures = []
    for series in result.series:
        name = series.contestant.name
        dropped = sum(sample.distance is None for sample in series.samples)
        lines.append([name, *(_spread(summarise(series, d)) for d in DISTANCES), str(dropped)])
        if series.error:
            failures.append(f"{name} failed: {series.error.splitlines()[0]}")
    title = f"{heading}{_section(row.remote)}: {row.title} ({row.id})"
    return "\n\n".join([title, table(lines), *failures])


def as_text(setting: Mapping[str, str], results: Sequence[RowResult]) -> str:
    about = "\n".join(f"{name}: {value}" for name, value in setting.items())
    return "\n\n".join([about, *_summary(results, text_table, "")])


def as_markdown(setting: Mapping[str, str], results: Sequence[RowResult]) -> str:
    about = "\n".join(f"- {name.capitalize()}: {value}" for name, value in setting.items())
    each_row = [details(result, markdown_table, "#### ") for result in results]
    summary = _summary(results, markdown_table, "### ")
    return "\n\n".join([about, *summary, "### Every contestant", *each_row])


def as_json(setting: Mapping[str, str], results: Sequence[RowResult]) -> str:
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
    return json.dumps({"setting": setting, "rows": rows}, indent=2)
