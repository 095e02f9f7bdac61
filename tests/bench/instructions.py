"""Counts the poller's instructions for each message and each MiB on the efa link.

Two gateways run under callgrind on the EFA model. The model and idle passes are left out.
"""

import argparse
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from support import BIN_DIR, BUILD_DIR, LOCAL, Gateway, Testbed, run_main, wait_until
from support.efa import EfaModel
from support.tables import markdown_table

from . import callgrind
from .rig import flags_of
from .rows import MIB

_TIMEOUT = 600


@dataclass(frozen=True)
class Case:
    id: str
    title: str
    size: int
    count: int
    window: int = 32
    shared: bool = False
    ping_pong: bool = False
    page_size: int = 0  # If set, each operation reads `size` bytes as shuffled pages of a region.


CASES = (
    Case("ping-pong", "8 B ping-pong", 8, 200, ping_pong=True),
    Case("rate", "8 B stream", 8, 20_000, window=256),
    Case("shared", "1 MiB stream, shared regions", MIB, 128, shared=True),
    Case("shared-16m", "16 MiB stream, shared regions", 16 * MIB, 16, window=4, shared=True),
    Case("ordinary", "1 MiB stream, ordinary memory", MIB, 64),
    Case("pages", "Reads of lists of 16 KiB pages", 16 * MIB, 32, page_size=16 << 10),
)


@dataclass(frozen=True)
class Counted:
    """A gateway under callgrind."""

    gateway: Gateway
    output: Path

    def has_stopped_spinning(self) -> bool:
        return callgrind.has_stopped_spinning(self.output.read_text(errors="replace"))

    def work_since(self, offset: int) -> callgrind.Work:
        with self.output.open(errors="replace") as file:
            file.seek(offset)
            return callgrind.work_in(file.read())


def _start(testbed: Testbed, reads: bool) -> list[Counted]:
    symbols = LOCAL.run("nm", "--demangle", BIN_DIR / "weftd").stdout
    model = EfaModel(testbed.directory / "efa")
    ends = []
    for name in ("sender", "receiver"):
        output = testbed.directory / f"{name}.callgrind"
        instance = model.instance(rdma="read" if reads else "none", timeout_ms=60_000)
        counting = callgrind.command(
            output, f"--dump-before={callgrind.find_pass_function(symbols)}"
        )
        # So short a spin leaves few idle passes, each of which costs a dump.
        flags = ("--spin", "1us", "--pollers", 1, *testbed.regions_in_memory())
        gateway = testbed.gateway(*flags, host=instance.host.within(*counting))
        gateway.host = LOCAL  # For its clients.
        gateway.ctl("update", "fabric", "default", "--transport-policy", "shm,efa")
        ends.append(Counted(gateway, output))
    return ends


def _run(testbed: Testbed, ends: list[Counted], case: Case, count: int) -> list[callgrind.Work]:
    offsets = [end.output.stat().st_size for end in ends]
    (_read_pages if case.page_size else _send)(testbed, ends, case, count)
    return [end.work_since(offset) for end, offset in zip(ends, offsets, strict=True)]


def _read_pages(testbed: Testbed, ends: list[Counted], case: Case, count: int) -> None:
    owner, reader = (end.gateway for end in ends)
    workload = flags_of(
        loop="read", size=case.size, page_size=case.page_size, count=count, warm_up=0
    )
    gateways = flags_of(
        active_socket=reader.socket, passive_socket=owner.socket, passive_gateway=owner.address
    )
    if testbed.spawn([BUILD_DIR / "tests/weft-bench-lists", *workload, *gateways]).wait(_TIMEOUT):
        raise RuntimeError("the reads of pages failed")


def _send(testbed: Testbed, ends: list[Counted], case: Case, count: int) -> None:
    sender, receiver = (end.gateway for end in ends)
    flags: dict[str, Any] = {"min_size": case.size, "max_size": case.size, "count": count}
    flags |= {"window": case.window, "shared": case.shared, "verify": False}
    modes = ("ping", "pong") if case.ping_pong else ("send", "receive")
    name = f"{case.id}-{count}"
    passive = testbed.exercise(receiver, modes[1], name=name, **flags)
    passive.expect("ready")
    peer = f"{receiver.address}/default/default/{name}"
    done = testbed.exercise(sender, modes[0], peer=peer, **flags).result(_TIMEOUT)
    passive.result(_TIMEOUT)
    if done["transport"] != "efa":
        raise RuntimeError(f"the traffic went over {done['transport']}")


def _measure(testbed: Testbed, ends: list[Counted], case: Case, scale: float) -> list[str]:
    count = max(2, round(case.count * scale))
    _run(testbed, ends, case, 1)  # Connects, and binds the symbols that this case needs.
    for end in ends:
        wait_until(end.has_stopped_spinning, "the poller to stop spinning")
    works = _run(testbed, ends, case, count)
    if not all(work.busy.count and work.idle.count for work in works):
        raise RuntimeError("busy and idle passes cannot be told apart: see bench/callgrind.py")
    unit, units = ("MiB", count * case.size / MIB) if case.size >= MIB else ("message", count)
    if case.ping_pong:
        unit = "round trip"
    if case.page_size:
        unit, units = "page", count * case.size / case.page_size
    busy = [f"{work.busy.instructions / units:,.0f}" for work in works]
    passes = " / ".join(f"{work.busy.count / units:.2g}" for work in works)
    idle = " / ".join(f"{work.idle.instructions / units:,.0f}" for work in works)
    return [case.title, unit, *busy, passes, idle]


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev instructions", description=__doc__)
    ids = [case.id for case in CASES]
    parser.add_argument("--case", action="append", choices=ids, help="(default: all)")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the amount of traffic")
    parser.add_argument("--no-read", action="store_true", help="model a device without RDMA read")
    arguments = parser.parse_args()
    if not 0 < arguments.scale <= 100:
        parser.error("--scale must be above 0, and at most 100")
    lines = [["Traffic", "Per", "Sender", "Receiver", "Busy passes", "Left out as idle"]]
    with Testbed("weft-instructions-") as testbed:
        ends = _start(testbed, reads=not arguments.no_read)
        for case in CASES:
            if case.id in (arguments.case or ids):
                lines.append(_measure(testbed, ends, case, arguments.scale))
    print(markdown_table(lines))


if __name__ == "__main__":
    run_main(main)
