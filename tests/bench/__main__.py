"""Measures Weft beside UCX, libfabric and the machine's limits, in one run."""

import argparse
import dataclasses
import fnmatch
import os
import platform
import re
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from support import Testbed, run_main

from . import report
from .checks import CHECKS
from .contestants import Contestant, contestants_of, sweepers_of
from .peers import Peers, find_peers
from .record import Record
from .results import RowResult, SweepResult
from .rig import MTU, Effort, Rig, UnavailableError
from .rows import ROWS, SWEEPS, Row, Sweep
from .sampling import take_samples
from .verification import verify_weft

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
    add("--against", default="*", metavar="PATTERN", help="run only such peers, as in 'TCP*'")
    add("--sizes", type=int, nargs="+", metavar="BYTES", help="for the sweeps, instead of theirs")
    add("--shrink", type=int, default=1, metavar="N", help="divide the scale rows' amounts by N")
    add("--cores", type=int, nargs=2, default=allowed[:2], help="(default: the first two)")
    add("--json", type=Path, metavar="FILE", help="also write every sample to FILE")
    arguments = parser.parse_args()
    if min(arguments.samples, arguments.shrink) < 1 or not 0 < arguments.seconds <= 2:
        parser.error("--samples and --shrink must be above 0, and --seconds above 0 and at most 2")
    if not all(0 < size <= 1 << 30 for size in arguments.sizes or ()):
        parser.error("--sizes must be above 0, and at most 1 GiB")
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
        network = (
            f"an MTU of {MTU} for Weft alone, and no loss or delay ({rig.no_namespace_reason})"
        )
    return {
        "processor": f"{(models or [platform.machine()])[0]}, cores {active} and {passive}",
        "kernel": platform.release(),
        "peers": ", ".join(peers.names()) or "none installed",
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
        def is_chosen(contestant: Contestant) -> bool:
            if contestant.role not in ("best peer", "bare"):
                return True
            pattern = self._arguments.against
            return not self._arguments.alone and fnmatch.fnmatch(contestant.name, pattern)

        return list(filter(is_chosen, contestants))

    def _probe(self, row: Row) -> Callable[[], float]:
        return self._rig.probe if row.minds_distance else lambda: 0.0

    def _row(self, row: Row) -> str:
        verify_weft(self._rig, row)
        contestants = self._chosen(contestants_of(self._rig, row, self._peers))
        seconds = self._arguments.seconds * row.length
        series = take_samples(contestants, self._probe(row), self._arguments.samples, seconds)
        self.record.rows[row.id] = series
        return report.row_details(RowResult(row, series))

    def _sweep(self, sweep: Sweep) -> str:
        sizes = tuple(sorted(set(self._arguments.sizes or sweep.sizes)))
        chosen = dataclasses.replace(sweep, sizes=sizes)
        contestants = self._chosen(sweepers_of(self._rig, chosen, self._peers))
        for contestant in contestants:
            if contestant.role == "weft":
                verify_weft(self._rig, contestant.row)
        row = sweep.row
        # Where windows set the rates, and not the cores, samples differ little.
        samples = max(1, (self._arguments.samples + row.minds_distance) // 2)
        # All sizes take turns, so that a line has one distance from end to end.
        series = take_samples(
            *(contestants, self._probe(row), samples, self._arguments.seconds * row.length),
            only_best_counts=bool(row.targets),
        )
        self.record.sweeps[sweep.id] = series
        return report.sweep_details(SweepResult(sweep, series))


def main() -> None:
    arguments = _parse_arguments()
    failed = []
    began = time.monotonic()
    with Testbed("weft-bench-") as testbed:
        run = _Run(Rig(testbed, (arguments.cores[0], arguments.cores[1])), arguments)
        for name in arguments.rows:
            start = time.monotonic()
            try:
                details = run.measure(name)
            except UnavailableError as error:
                details = f"left out: {error}"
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
    print(f"\nThe run took {time.monotonic() - began:.0f} s.")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    run_main(main)
