"""The traffic between the nodes. The serving node keeps a partner waiting for each workload."""

from dataclasses import dataclass
from typing import Any

from bench.rows import MIB, ROWS, Row
from support import Event, Exercise, Gateway, Testbed, wait_until
from support.traffic import KINDS

from .node import DOMAIN

_SEED = 1
_WINDOW = 32  # As in ./dev bench.


@dataclass(frozen=True)
class Workload:
    name: str
    active_mode: str
    passive_mode: str
    flags: dict[str, object]

    def start_passive(self, testbed: Testbed, gateway: Gateway) -> Exercise:
        flags: dict[str, Any] = {"name": self.name, "seed": _SEED, **self.flags}
        if self.passive_mode == "hold":
            flags |= {"region": self.name, "region_size": 8 * MIB}
        return testbed.exercise(gateway, self.passive_mode, **flags)

    def run(self, testbed: Testbed, gateway: Gateway, peer: str, seconds: float) -> Event:
        """Runs the active side. The report leaves out the first moments, which set things up."""
        aim = "region" if self.passive_mode == "hold" else "peer"
        flags: dict[str, Any] = {aim: f"{peer}/{DOMAIN}/{self.name}", "seed": _SEED, **self.flags}
        active = testbed.exercise(gateway, self.active_mode, **flags)

        def long_enough() -> bool:
            reports = active.events("progress")
            return not active.running or reports[-1]["seconds"] - first["seconds"] >= seconds

        try:
            first = active.expect("progress")
            wait_until(long_enough, f"{self.name} to run for {seconds:g} s", seconds + 60)
            done = active.stop()
        finally:
            active.kill()
        return {key: done[key] - first[key] for key in ("operations", "bytes", "seconds")}


def _timed(row: Row) -> Workload:
    modes = ("ping", "pong") if row.is_time else ("send", "receive")
    flags: dict[str, object] = {
        "min_size": row.size,
        "max_size": row.size,
        "shared": row.shared,
        "window": min(_WINDOW, 256 * MIB // row.size),
        "verify": False,
    }
    return Workload(row.id.removeprefix("udp-"), *modes, flags)


_TIMED_ROWS = [
    *(
        row for row in ROWS
        if row.remote and row.loop in ("pingpong", "stream")
        and not (row.loss_percent or row.sealed or row.program)
    ),
    Row("stream-64m-shared", "64 MiB stream between shared regions", "stream", 64 * MIB,
        shared=True),
]  # fmt: skip

VERIFIED = [Workload(name, *kind) for name, kind in KINDS.items()]
TIMED = [(row, _timed(row)) for row in _TIMED_ROWS]
ALL = [*VERIFIED, *(workload for _, workload in TIMED)]
