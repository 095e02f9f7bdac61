"""All that a run has measured, and its form as JSON."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from .checks import SECTIONS
from .results import Finding, RowResult, SweepResult
from .rows import ROWS, SWEEPS
from .sampling import Sample, Series

_FORMAT = 1


@dataclass
class Record:
    setting: dict[str, str] = field(default_factory=dict)
    # Each by its id.
    rows: dict[str, list[Series]] = field(default_factory=dict)
    sweeps: dict[str, list[Series]] = field(default_factory=dict)
    scale: dict[str, list[Finding]] = field(default_factory=dict)

    def results(self) -> list[RowResult]:
        return [RowResult(row, self.rows[row.id]) for row in ROWS if row.id in self.rows]

    def sweep_results(self) -> list[SweepResult]:
        return [SweepResult(s, self.sweeps[s.id]) for s in SWEEPS if s.id in self.sweeps]

    def findings(self) -> dict[str, list[Finding]]:
        """By the title of their section."""
        by_size = [finding for result in self.sweep_results() for finding in result.findings()]
        sections = {"Sizes and delay": by_size}
        for section, checks in SECTIONS.items():
            sections[section] = [each for name in checks for each in self.scale.get(name, [])]
        return {section: findings for section, findings in sections.items() if findings}

    def as_json(self) -> str:
        rows = {
            result.row.id: {
                "title": result.row.title,
                "unit": result.row.unit,
                "comparisons": [asdict(comparison) for comparison in result.comparisons()],
                "series": [asdict(series) for series in result.series],
            }
            for result in self.results()
        }
        scale = {
            name: [{**asdict(finding), "outcome": finding.outcome} for finding in findings]
            for name, findings in self.scale.items()
        }
        sweeps = {name: list(map(asdict, series)) for name, series in self.sweeps.items()}
        whole = {"format": _FORMAT, "setting": self.setting, "rows": rows, "sweeps": sweeps}
        return json.dumps({**whole, "scale": scale}, indent=2) + "\n"


def _read_series(items: list[dict[str, Any]]) -> list[Series]:
    return [
        Series(i["name"], i["role"], i["size"], [Sample(**s) for s in i["samples"]], i["error"])
        for i in items
    ]


def _parse(whole: dict[str, Any]) -> Record:
    if whole["format"] != _FORMAT:
        raise ValueError(f"its format is {whole['format']}, not {_FORMAT}")
    record = Record(whole["setting"])
    record.rows = {name: _read_series(row["series"]) for name, row in whole["rows"].items()}
    record.sweeps = {name: _read_series(items) for name, items in whole["sweeps"].items()}
    for name, items in whole["scale"].items():
        fields = [{k: v for k, v in item.items() if k != "outcome"} for item in items]
        record.scale[name] = [Finding(**each) for each in fields]
    return record


def read(paths: Iterable[Path]) -> list[Record]:
    """A record for each file. They must all be runs on one machine."""
    runs: list[Record] = []
    for path in paths:
        try:
            runs.append(_parse(json.loads(path.read_text())))
            if runs[-1].setting != runs[0].setting:
                raise ValueError(f"its setting is {runs[-1].setting}, not {runs[0].setting}")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise RuntimeError(f"{path} is not a usable run of ./dev bench: {error}") from None
    return runs
