"""The most that the delay line carries, which bounds every figure that is taken through it."""

import dataclasses
import statistics
from collections.abc import Callable

from support import Shape

from . import runs
from .results import Finding
from .rig import CONGESTION_CONTROLS, Effort, Rig
from .rows import MIB, Row

# So little delay that no window is the limit.
_ROW = Row("", "", "stream", MIB, remote=True, path=Shape(round_trip_ms=0.002))


def measure(rig: Rig, effort: Effort) -> list[Finding]:
    count = effort.of(100)

    def rate(row: Row, run: Callable[[], float]) -> float:
        with rig.conditions(row):
            return row.figure(statistics.median(run() for _ in range((effort.samples + 1) // 2)))

    tcp = max(
        rate(dataclasses.replace(_ROW, congestion_control=each), lambda: runs.tcp(rig, _ROW, count))
        for each in CONGESTION_CONTROLS
    )
    udp = rate(_ROW, lambda: runs.bare(rig, _ROW, "udp-gso", count))
    return [
        Finding(f"The delay line's own ceiling, for {name}", value, "GB/s", limit=None)
        for name, value in (("plain TCP", tcp), ("bare UDP with GSO", udp))
    ]
