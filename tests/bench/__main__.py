"""Measures Weft beside UCX, libfabric and the machine's limits, in one run."""

import argparse
import fnmatch
import os
import platform
import re
import sys
from pathlib import Path

from support import Testbed, run_main

from . import report, restart
from .contestants import Peers, contestants_of, find_peers, verify_weft
from .results import RowResult
from .rig import MTU, Rig, RunError
from .rows import ROWS
from .sampling import take_samples

_IDS = [*(row.id for row in ROWS), restart.ID]


def _rows(text: str) -> set[str]:
    chosen = set()
    for pattern in text.split(","):
        if not (matches := fnmatch.filter(_IDS, pattern)):
            raise argparse.ArgumentTypeError(f"{pattern!r} matches none of: {', '.join(_IDS)}")
        chosen.update(matches)
    return chosen


def _parse_arguments() -> argparse.Namespace:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        prog="./dev bench", description=__doc__, epilog=f"rows: {' '.join(_IDS)}"
    )
    add = parser.add_argument
    add("--rows", type=_rows, default=_IDS, help="ids or patterns, such as 'rate-8,udp-*'")
    add("--samples", type=int, default=5, help="samples for each contestant (default: 5)")
    add("--seconds", type=float, default=0.1, help="the length of a sample (default: 0.1)")
    add("--cores", type=int, nargs=2, default=allowed[:2], help="(default: the first two)")
    add("--json", type=Path, metavar="FILE", help="also write every sample to FILE")
    add("--markdown", type=Path, metavar="FILE", help="also write the tables to FILE")
    arguments = parser.parse_args()
    if arguments.samples < 1 or not arguments.seconds > 0:
        parser.error("--samples and --seconds must be above 0")
    if len(set(arguments.cores) & set(allowed)) != 2:
        parser.error(f"two different cores are needed, out of {allowed}")
    for path in (arguments.json, arguments.markdown):
        if path and not os.access(path.parent, os.W_OK):
            parser.error(f"cannot write to {path.parent}")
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


def main() -> None:
    arguments = _parse_arguments()
    peers = find_peers()
    results = []
    with Testbed("weft-bench-") as testbed:
        rig = Rig(testbed, (arguments.cores[0], arguments.cores[1]))
        for row in (row for row in ROWS if row.id in arguments.rows):
            if row.loss_percent and rig.no_namespace_reason:
                continue
            try:
                if not row.program and not row.depth:
                    verify_weft(rig, row)
                contestants = contestants_of(rig, row, peers)
                probe = (lambda: 0.0) if row.depth else rig.probe
                # The longer a sample, the likelier that one of its batches ran undisturbed.
                seconds = arguments.seconds * (5 if row.depth else 1)
                series = take_samples(row, contestants, probe, arguments.samples, seconds)
            except RunError as error:
                sys.exit(f"{row.id} failed: {error}")
            results.append(RowResult(row, series))
            print(report.details(results[-1]), end="\n\n", flush=True)
        restarts = restart.measure(rig, arguments.samples) if restart.ID in arguments.rows else None
    setting = _setting(rig, peers)
    print(report.as_text(setting, results, restarts))
    if arguments.json:
        arguments.json.write_text(report.as_json(setting, results, restarts) + "\n")
    if arguments.markdown:
        arguments.markdown.write_text(report.as_markdown(setting, results, restarts) + "\n")


if __name__ == "__main__":
    run_main(main)
