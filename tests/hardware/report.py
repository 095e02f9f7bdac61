"""What a run found, as Markdown."""

import collections
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from support.tables import markdown_table

MODEL_NOTICE = (
    "**This run used the software model of EFA. Its timings are the model's, "
    "and say nothing about EFA hardware.**"
)


@dataclass(frozen=True)
class Outcome:
    name: str
    passed: bool
    detail: str


@dataclass
class Report:
    transport: str
    nodes: list[dict[str, Any]]
    diagnoses: list[dict[str, Any]] = field(default_factory=list)
    checks: list[Outcome] = field(default_factory=list)
    benchmarks: list[Outcome] = field(default_factory=list)
    counters: dict[str, int] = field(default_factory=dict)

    @property
    def modelled(self) -> bool:
        return any(node["facts"]["devices"] != "real" for node in self.nodes)

    @property
    def passed(self) -> bool:
        return all(outcome.passed for outcome in self.checks + self.benchmarks)

    def as_markdown(self) -> str:
        notice = [MODEL_NOTICE] if self.modelled else []
        parts = [
            f"# Weft over {self.transport}: {'passed' if self.passed else 'FAILED'}",
            f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
            *notice,
            "## Nodes",
            _table(
                ["Gateway", "Weft", "Machine", "Kernel", "Cores", "Pollers", "Devices in use"],
                [_node_line(node) for node in self.nodes],
            ),
            "## Checks",
            _outcomes("Check", self.checks),
            "## Benchmarks",
            *notice,
            _outcomes("Benchmark", self.benchmarks) if self.benchmarks else "None was run.",
        ]
        if self.counters:
            lines = [[name, f"{value:,}"] for name, value in sorted(self.counters.items())]
            parts += ["## The first node's counters", _table(["Counter", "Rose by"], lines)]
        for diagnosis in self.diagnoses:
            columns = ["name", "result", "subject", "detail", "fix"]
            lines = [[check.get(key, "") for key in columns] for check in diagnosis["checks"]]
            header = [column.capitalize() for column in columns]
            parts += [f"## weftctl doctor on {diagnosis['address']}", _table(header, lines)]
        return "\n\n".join(parts) + "\n"


def _node_line(node: dict[str, Any]) -> list[str]:
    alike = collections.Counter(
        f"{device['kind']} {device['part']}, {'with' if device['rdma_read'] else 'no'} read"
        for device in node.get("devices", [])
        if device["in_use"]
    )
    devices = "; ".join(f"{count} x {kind}" for kind, count in alike.items()) or "none"
    if node["facts"]["devices"] != "real":
        devices += " (modelled)"
    facts = [node["facts"][key] for key in ("machine", "kernel", "cores", "pollers")]
    return [node["advertised_address"], node["version"], *facts, devices]


def _outcomes(title: str, outcomes: list[Outcome]) -> str:
    lines = [[each.name, "ok" if each.passed else "FAILED", each.detail] for each in outcomes]
    return _table([title, "Result", "Detail"], lines)


def _table(header: list[str], lines: list[list[str]]) -> str:
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in line] for line in lines]
    return markdown_table([header, *cells])
