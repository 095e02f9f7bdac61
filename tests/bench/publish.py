"""Rewrites the figures of docs/performance.md and README.md from runs of ./dev bench --json."""

import argparse
import dataclasses
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from support import ROOT, run_main
from support.tables import markdown_table

from . import pictures, record
from .checks import CHECKS
from .record import Record
from .report import amount, goal_text, limits_text, number
from .results import Comparison, Finding, RowResult, SweepResult
from .rows import ROWS, SWEEPS, Row, size_name
from .sampling import DISTANCES, Series

_BEGIN = "<!-- ./dev figures writes from here -->"
_END = "<!-- to here -->"

# The README's cases, each with its row on one node and its row between two gateways.
_HEADLINES = (
    ("8 B, one-way time", "latency-8", "udp-latency-8"),
    ("8 B, messages a second", "rate-8", "udp-rate-8"),
    ("1 MiB stream, ordinary memory", "stream-1m-no-cma", "udp-stream-1m"),
    ("1 MiB stream between regions", "stream-1m-shared", "udp-stream-1m-shared"),
    ("NetPIPE over Open MPI, 8 B", "netpipe-8", "udp-netpipe-8"),
    ("NetPIPE over Open MPI, 1 MiB", "netpipe-1m", "udp-netpipe-1m"),
)
# Its harder cases between two gateways. Each is a row, or the first finding of a sweep or a check.
_HARDER_HEADLINES = {
    "sweep-udp-20ms": "The worst size from 8 KiB to 64 MiB with a 20 ms round trip, against TCP",
    "udp-list-read-region-4k": "Reading a list of 4 KiB pages, against one range",
    "scale-transfer": "`weftctl copy` of 5 GiB, against the stream between regions",
    "udp-mpich-burst": "4,000 messages of 9 KiB under MPICH, against the `tcp` provider",
    "udp-busy-wait": "The p99 round trip with a spinning process on every core, against TCP",
    "udp-neighbour": "Another tenant's round trip beside a flood, with default settings",
}


def _range(values: Iterable[float | None], digits: int = 3) -> str:
    known = sorted(value for value in values if value is not None)
    ends = (number(value, digits) for value in known[:1] + known[-1:])
    return " to ".join(dict.fromkeys(ends))


def _by_run(runs: Sequence[Record], row: Row) -> list[list[Comparison]]:
    return [RowResult(row, run.rows[row.id]).comparisons() for run in runs if row.id in run.rows]


def _comparisons(runs: Sequence[Record], row: Row) -> list[Comparison]:
    return [comparison for comparisons in _by_run(runs, row) for comparison in comparisons]


def _tally(target: str, outcomes_by_run: Sequence[set[str]]) -> str:
    """A run meets a target if it does at one distance, and misses it at neither."""
    met = sum("met" in outcomes and "missed" not in outcomes for outcomes in outcomes_by_run)
    return f"{target}: met in {met} of {len(outcomes_by_run)}"


def _target_cell(runs: Sequence[Record], row: Row) -> str:
    return "; ".join(
        _tally(
            goal_text(row, goal), [{c.targets[i].outcome for c in r} for r in _by_run(runs, row)]
        )
        for i, goal in enumerate(row.targets)
    )


def _row_cells(row: Row, comparisons: Sequence[Comparison]) -> dict[str, str]:
    references = [each.reference for each in comparisons if each.reference]
    names = ", ".join(sorted({each.name for each in references}))
    cells = {
        "Case": f"{row.title}, {row.unit}",
        "Weft": _range(each.weft.median for each in comparisons),
        "Compared with": names and f"{_range(each.median for each in references)} ({names})",
        "Bare": _range(each.bare.median for each in comparisons if each.bare),
    }
    for distance in DISTANCES if row.minds_distance else DISTANCES[:1]:
        ratios = [each.ratio for each in comparisons if each.distance == distance and each.ratio]
        alone = " (one run)" if len(ratios) == 1 else ""
        cells[f"Ratio, {distance}" if row.minds_distance else "Ratio"] = _range(ratios, 2) + alone
    return cells


def _ratios_by_size(runs: Sequence[Record]) -> list[dict[str, str]]:
    """A line for each size, and a column for each sweep that has a target."""
    ratios: dict[int, dict[str, list[float | None]]] = {}
    for result in (each for run in runs for each in run.sweep_results() if each.sweep.row.targets):
        column = f"Round trip of {result.sweep.row.path.round_trip_ms:g} ms"
        for size, comparison in result.comparisons().items():
            ratios.setdefault(size, {}).setdefault(column, []).append(comparison.ratio)
    return [
        {"Size": size_name(size)} | {column: _range(each, 2) for column, each in line.items()}
        for size, line in sorted(ratios.items())
    ]


def _findings_range(findings: Sequence[Finding]) -> str:
    return amount(_range(each.value for each in findings), findings[0].unit)


def _tables(runs: Sequence[Record]) -> list[str]:
    sections: dict[str, list[dict[str, str]]] = {}
    for row in ROWS:
        if comparisons := _comparisons(runs, row):
            line = _row_cells(row, comparisons) | {"Target": _target_cell(runs, row)}
            sections.setdefault(row.section, []).append(line)
    if by_size := _ratios_by_size(runs):
        sections["Streams from ordinary memory, against the best peer over TCP"] = by_size
    findings: dict[tuple[str, str], list[Finding]] = {}
    for section, found in (item for run in runs for item in run.findings().items()):
        for finding in found:
            findings.setdefault((section, finding.title), []).append(finding)
    for (section, title), found in findings.items():
        limits = limits_text(found[0])
        target = limits and _tally(limits, [{each.outcome} for each in found])
        line = {"Case": title, "Weft": _findings_range(found), "Target": target}
        sections.setdefault(section, []).append(line)

    blocks = []
    for title, lines in sections.items():
        columns = list(dict.fromkeys(name for line in lines for name in line))
        columns = [column for column in columns if any(line.get(column) for line in lines)]
        columns.sort(key="Target".__eq__)
        cells = [[line.get(column, "") for column in columns] for line in lines]
        blocks += [f"### {title}", markdown_table([columns, *cells])]
    return blocks


def _pooled(runs: Sequence[Record], sweep_id: str) -> list[Series]:
    """Each contestant's samples at each size, from all runs together."""
    pooled: dict[tuple[str, int], Series] = {}
    for series in (each for run in runs for each in run.sweeps.get(sweep_id, [])):
        empty = dataclasses.replace(series, samples=[])
        pooled.setdefault((series.name, series.size), empty).samples.extend(series.samples)
    return list(pooled.values())


def _headline(runs: Sequence[Record], name: str) -> str:
    if row := next((row for row in ROWS if row.id == name), None):
        ratio = _range((each.ratio for each in _comparisons(runs, row)), 2)
        return ratio and f"{ratio} times {'as long' if row.is_time else 'the rate'}"
    by_run = [run.scale.get(name, []) for run in runs]
    by_run += [r.findings() for run in runs for r in run.sweep_results() if r.sweep.id == name]
    firsts = [findings[0] for findings in by_run if findings]
    if firsts and firsts[0].unit == "x":
        return f"{_range((each.value for each in firsts), 2)} times the rate"
    return _findings_range(firsts) if firsts else ""


def _headlines(runs: Sequence[Record]) -> list[str]:
    lines = [[title, *(_headline(runs, name) for name in names)] for title, *names in _HEADLINES]
    harder = [[title, _headline(runs, name)] for name, title in _HARDER_HEADLINES.items()]
    return [
        markdown_table([["Case", "One node", "Two gateways over UDP, against TCP"], *lines]),
        markdown_table([["Two gateways over UDP", "Weft"], *harder]),
    ]


def _with_blocks(page: Path, blocks: Sequence[str]) -> str:
    parts = re.split(f"{re.escape(_BEGIN)}.*?{re.escape(_END)}", page.read_text(), flags=re.DOTALL)
    if len(parts) != 2:
        raise RuntimeError(f"{page} must have {_BEGIN} once, and {_END} after it")
    return parts[0] + "\n\n".join([_BEGIN, *blocks, _END]) + parts[1]


def publish(runs: Sequence[Record], root: Path) -> None:
    """Replaces what lies between each page's two marks, and the pictures in docs/images."""
    page, readme = root / "docs/performance.md", root / "README.md"
    setting = {**runs[0].setting, "runs": str(len(runs))}
    blocks = ["\n".join(f"- {name.capitalize()}: {value}" for name, value in setting.items())]
    blocks += _tables(runs)
    files: dict[Path, str] = {}
    for sweep in SWEEPS:
        if everyone := _pooled(runs, sweep.id):
            blocks += [] if files else ["### By size"]
            blocks.append(f"![{sweep.row.title}, by message size](images/{sweep.id}.svg)")
            picture = pictures.draw(SweepResult(sweep, everyone))
            files[page.parent / f"images/{sweep.id}.svg"] = picture
    files[page] = _with_blocks(page, blocks)
    files[readme] = _with_blocks(readme, _headlines(runs))
    for stale in set(page.parent.glob("images/sweep-*.svg")) - files.keys():
        stale.unlink()
    for path, text in files.items():
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev figures", description=__doc__)
    add = parser.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="one for each run, all of one machine")
    add("--root", type=Path, default=ROOT, help="rewrite the pages under this directory instead")
    add("--partial", action="store_true", help="leave out the rows that no FILE has")
    arguments = parser.parse_args()
    runs = record.read(arguments.files)
    present = {name for run in runs for name in (*run.rows, *run.sweeps, *run.scale)}
    wanted = [*(row.id for row in ROWS), *(sweep.id for sweep in SWEEPS), *CHECKS]
    if (missing := [name for name in wanted if name not in present]) and not arguments.partial:
        raise RuntimeError(f"run ./dev bench --rows {','.join(missing)} too, or give --partial")
    publish(runs, arguments.root)


if __name__ == "__main__":
    run_main(main)
