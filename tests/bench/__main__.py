"""Measures Weft beside UCX, libfabric and the machine's limits, in one run."""

import argparse
import fnmatch
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path

from support import Testbed, run_main

from . import report
from .contestants import Contestant, Peers, contestants_of, find_peers, sweepers_of, verify_weft
from .record import Record
from .results import RowResult
from .rig import MTU, Rig
from .rows import ROWS, SWEEPS, Row, Sweep
from .sampling import take_samples
from .scale import CHECKS, Effort

_ROWS = {row.id: row for row in ROWS}
_SWEEPS = {sweep.id: sweep for sweep in SWEEPS}
_IDS = [*_ROWS, *_SWEEPS, *CHECKS]


def _rows(text: str) -> list[str]:
    chosen = set()
    for pattern in text.split(","):
        if not (matches := fnmatch.filter(_IDS, pattern)):
            raise argparse.ArgumentTypeError(f"{pattern!r} matches none of: {', '.join(_IDS)}")
        chosen.update(matches)
    return [name for name in _IDS if name in chosen]


def _parse_arguments() -> argparse.Namespace:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, epilog=f"rows: {' '.join(_IDS)}"
    )
    add = parser.add_argument
    add("--rows", type=_rows, default=_IDS, help="ids or patterns, such as 'rate-8,udp-*'")
    add("--samples", type=int, default=5, help="samples for each contestant (default: 5)")
    add("--seconds", type=float, default=0.05, help="the length of a sample (default: 0.05)")
    add("--alone", action="store_true", help="run no peer and no bare loop")
    add("--shrink", type=int, default=1, metavar="N", help="divide the scale rows' amounts by N")
    add("--cores", type=int, nargs=2, default=allowed[:2], help="(default: the first two)")
    add("--json", type=Path, metavar="FILE", help="also write every sample to FILE")
    arguments = parser.parse_args()
    if min(arguments.samples, arguments.shrink) < 1 or not 0 < arguments.seconds <= 2:
        parser.error("--samples and --shrink must be above 0, and --seconds above 0 and at most 2")
    if len(set(arguments.cores) & set(allowed)) != 2:
        parser.error(f"two different cores are needed, out of {allowed}")
    if arguments.json and not os.access(arguments.json.parent, os.W_OK):
        parser.error(f"cannot write to {arguments.json.parent}")
    return arguments


def _setting(rig: Rig, peers: Peers) -> dict[str, str]:
    models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    active, passive = rig.cores
    network = f"loopback with an MTU of {MTU} for all"
    if rig.no_namespace_reason:
        network = f"an MTU of {MTU} for Weft alone, and no loss ({rig.no_namespace_reason})"
    return {
        "processor": f"{(models or [platform.machine()])[0]}, cores {active} and {passive}",
        "kernel": platform.release(),
        "peers": ", ".join([*peers.ucx, *peers.libfabric]) or "none installed",
        "network": network,
    }


class _Run:
    def __init__(self, rig: Rig, arguments: argparse.Namespace) -> None:
        self._rig = rig
        self._arguments = arguments
        self._peers = find_peers()
        self.record = Record(_setting(rig, self._peers))

    def measure(self, name: str) -> str:
        """Adds a row to the record, and returns its details."""
        if name in _ROWS:
            return self._row(_ROWS[name])
        if name in _SWEEPS:
            return self._sweep(_SWEEPS[name])
        effort = Effort(self._arguments.samples, self._arguments.shrink)
        self.record.scale[name] = CHECKS[name](self._rig, effort)
        return report.findings_table(self.record.scale[name])

    def _chosen(self, contestants: list[Contestant]) -> list[Contestant]:
        left_out = ("best peer", "bare") if self._arguments.alone else ()
        return [contestant for contestant in contestants if contestant.role not in left_out]

    def _seconds(self, row: Row) -> float:
        # A connection needs time to reach its rate. On one core, the longer a sample, the likelier
        # that one of its batches ran undisturbed.
        return float(self._arguments.seconds * (5 if row.depth else 2 if row.remote else 1))

    def _row(self, row: Row) -> str:
        if row.loss_percent and self._rig.no_namespace_reason:
            return f"left out: {self._rig.no_namespace_reason}"
        if not row.program and not row.depth:
            verify_weft(self._rig, row)
        contestants = self._chosen(contestants_of(self._rig, row, self._peers))
        probe = (lambda: 0.0) if row.depth else self._rig.probe
        series = take_samples(contestants, probe, self._arguments.samples, self._seconds(row))
        self.record.rows[row.id] = series
        return report.row_details(RowResult(row, series))

    def _sweep(self, sweep: Sweep) -> str:
        contestants = self._chosen(sweepers_of(self._rig, sweep, self._peers))
        for contestant in contestants:
            if contestant.role == "weft":
                verify_weft(self._rig, contestant.row)
        samples = (self._arguments.samples + 1) // 2
        # All sizes take turns, so that a line has one distance from end to end.
        series = take_samples(
            contestants, self._rig.probe, samples, self._seconds(sweep.row), only_best_counts=False
        )
        self.record.sweeps[sweep.id] = series
        return report.sweep_details(sweep, series)


def main() -> None:
    arguments = _parse_arguments()
    failed = []
    with Testbed("weft-bench-") as testbed:
        run = _Run(Rig(testbed, (arguments.cores[0], arguments.cores[1])), arguments)
        for name in arguments.rows:
            start = time.monotonic()
            try:
                details = run.measure(name)
            except (RuntimeError, TimeoutError, subprocess.TimeoutExpired) as error:
                details = f"FAILED: {error}"
                failed.append(name)
            print(f"== {name} ({time.monotonic() - start:.1f} s)\n{details}\n", flush=True)
            # After each row, so that a run that is cut short keeps what it has.
            if arguments.json:
                arguments.json.write_text(run.record.as_json())
    print("\n".join(f"{name}: {value}" for name, value in run.record.setting.items()))
    for title, table in report.summary(run.record).items():
        print(f"\n{title}\n\n{table}")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    run_main(main)
