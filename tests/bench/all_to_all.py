"""What it costs one node when every endpoint talks to every other."""

import re
import time
from dataclasses import dataclass
from pathlib import Path

from support import BUILD_DIR

from . import usage
from .results import Finding
from .rig import Effort, Rig, await_line, flags_of
from .rows import KIB, MIB

_PROGRAM = BUILD_DIR / "tests/weft-bench-all-to-all"
_REST_SECONDS = 1.5


@dataclass(frozen=True)
class _Cost:
    seconds: float
    bytes_at_rest: int  # What the programs hold, and the gateway's growth.


def _exchange(rig: Rig, programs: int, endpoints: int, size: int, rest: float) -> _Cost:
    with rig.fresh_gateway() as gateway:
        empty = usage.held_bytes([gateway.process.pid])
        flags = flags_of(socket=gateway.socket, count=programs, depth=endpoints, size=size)
        parent = rig.testbed.spawn([_PROGRAM, *flags])
        try:
            pids = [int(word) for word in await_line(parent, "attached")[1:]]
            parent.tell("")
            seconds = float(await_line(parent, "exchanged")[1])
            time.sleep(rest)
            return _Cost(seconds, usage.held_bytes([gateway.process.pid, *pids]) - empty)
        finally:
            parent.kill()


def _available_bytes() -> int:
    return KIB * int(re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[0])


def idle_programs(rig: Rig, effort: Effort) -> list[Finding]:
    findings: list[Finding] = []
    for programs in (effort.of(48), effort.of(192)):
        title = f"Each of {programs} programs, idle after an all-to-all of 64 KiB messages"
        # If memory follows the number of pairs, each of these holds four times as much.
        each = 4 * findings[0].value if findings else 0
        if each * programs * MIB > _available_bytes() / 2:
            detail = "from the smaller case, since the machine has too little memory"
            estimate = Finding(f"{title}, estimated", each, "MiB", 8, detail, complete=False)
            return [*findings, estimate]
        cost = _exchange(rig, programs, 1, 64 * KIB, _REST_SECONDS / effort.shrink)
        held = cost.bytes_at_rest / MIB
        detail = f"{held:.0f} MiB in all; the exchange takes {cost.seconds:.2f} s"
        findings.append(Finding(title, held / programs, "MiB", 8, detail))
    return findings


def connecting(rig: Rig, effort: Effort) -> list[Finding]:
    programs, endpoints = effort.of(16), effort.of(16)
    seconds = _exchange(rig, programs, endpoints, 8, rest=0).seconds
    title = f"Connecting {programs * endpoints} endpoints all-to-all"
    return [Finding(title, seconds, "s", 2, f"in {programs} programs")]
