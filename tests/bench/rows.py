"""What is timed, and the ratios that Weft is held to."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

KIB = 1 << 10
MIB = 1 << 20

Program = Literal["fi_pingpong", "NetPIPE"]
_PROGRAMS: tuple[Program, ...] = ("fi_pingpong", "NetPIPE")


@dataclass(frozen=True)
class Goal:
    """A ratio to a reference: at most this for a time, at least this for a rate."""

    limit: float
    # The baseline is Weft itself in an easier case.
    against: Literal["best peer", "bare", "baseline"] = "best peer"
    added: bool = False  # The limit is on the difference, in the row's unit, not on the ratio.


@dataclass(frozen=True)
class Row:
    id: str
    title: str
    loop: Literal["pingpong", "stream", "write", "calls", "match-receives", "match-messages"]
    size: int
    targets: tuple[Goal, ...] = ()
    bare: tuple[str, ...] = ()  # Loops of weft-bench-bare, of which the best is the limit.
    shared: bool = False
    cma: bool = True
    remote: bool = False
    loss_percent: int = 0
    sealed: bool = False
    scattered: bool = False  # Tags that are far apart.
    program: Program | None = None  # The same for every contestant.
    depth: int = 0  # Not 0: one thread plays both ends, and this many operations wait at once.

    @property
    def section(self) -> str:
        if self.depth:
            return "One core"
        place = "Two gateways over UDP" if self.remote else "One node"
        return f"{place}, unchanged programs" if self.program else place

    @property
    def is_time(self) -> bool:
        return self.loop not in ("stream", "write")

    @property
    def unit(self) -> str:
        if self.is_time:
            return "ns" if self.depth else "us"
        return "GB/s" if self.size >= KIB else "M/s"

    def figure(self, seconds_per_operation: float) -> float:
        """A measurement in this row's unit."""
        if self.is_time:
            return seconds_per_operation * (1e9 if self.depth else 1e6)
        return (self.size / 1e9 if self.unit == "GB/s" else 1e-6) / seconds_per_operation

    def cost(self, figure: float) -> float:
        """A figure turned so that less is better."""
        return figure if self.is_time else 1 / figure


@dataclass(frozen=True)
class Sweep:
    """One kind of traffic at several sizes, for a picture."""

    row: Row
    sizes: tuple[int, ...]

    @property
    def id(self) -> str:
        return self.row.id

    def row_at(self, size: int) -> Row:
        return dataclasses.replace(self.row, size=size)


def size_name(size: int) -> str:
    units = (("GiB", KIB * MIB), ("MiB", MIB), ("KiB", KIB))
    return next((f"{size // unit} {name}" for name, unit in units if size % unit == 0), f"{size} B")


# fmt: off
ROWS = (
    Row("latency-8", "8 B tagged, one-way time", "pingpong", 8,
        (Goal(1), Goal(1.3, "bare")), bare=("cache-line",)),
    Row("latency-4k", "4 KiB tagged, one-way time", "pingpong", 4 * KIB,
        (Goal(0.85),)),
    Row("rate-8", "8 B tagged, messages a second", "stream", 8,
        (Goal(2),), bare=("ring",)),
    Row("stream-1m-no-cma", "1 MiB stream, ordinary memory, CMA denied", "stream", MIB,
        (Goal(1.5),), bare=("bounce",), cma=False),
    Row("stream-1m-cma", "1 MiB stream, ordinary memory, CMA allowed", "stream", MIB,
        (Goal(1.4),), bare=("cma-halves", "bounce")),
    Row("stream-64m-cma", "64 MiB stream, ordinary memory, CMA allowed", "stream", 64 * MIB,
        (Goal(1.6),), bare=("cma-halves", "bounce-uncached")),
    Row("stream-1m-shared", "1 MiB stream between shared regions", "stream", MIB,
        (Goal(3),), bare=("shared-halves",), shared=True),
    Row("write-1m", "1 MiB write to a shared region", "write", MIB,
        (Goal(0.95, "bare"),), bare=("memcpy",)),
    Row("udp-stream-1m-shared", "1 MiB stream between shared regions", "stream", MIB,
        (Goal(1.2),), bare=("udp-gso",), shared=True, remote=True),
    Row("udp-stream-1m", "1 MiB tagged stream, ordinary memory", "stream", MIB,
        (Goal(0.7),), remote=True),
    Row("udp-rate-8", "8 B tagged, messages a second", "stream", 8,
        (Goal(40),), remote=True),
    Row("udp-latency-8", "8 B tagged, one-way time", "pingpong", 8,
        (Goal(2),), bare=("udp-relay",), remote=True),
    Row("udp-stream-1m-loss", "1 MiB stream between shared regions, 1% loss", "stream", MIB,
        (Goal(0.6, "baseline"),), shared=True, remote=True, loss_percent=1),
    Row("udp-stream-1m-sealed", "1 MiB stream between shared regions, AES-GCM", "stream", MIB,
        (Goal(0.4, "baseline"),), shared=True, remote=True, sealed=True),
    *(
        Row(f"{'udp-' if remote else ''}{program.lower()}-{suffix}",
            f"{program}, {size_name(size)}, one-way time", "pingpong", size,
            (Goal(0.7),) if (program, size, remote) == ("fi_pingpong", 8, False) else (),
            remote=remote, program=program)
        for remote in (False, True)
        for program in _PROGRAMS
        for suffix, size in (("8", 8), ("1m", MIB))
    ),
    Row("match-receives", "A message finds one of 100,000 receives", "match-receives", 8,
        (Goal(3, "baseline"),), depth=100_000),
    Row("match-messages", "A receive finds one of 100,000 messages", "match-messages", 8,
        (Goal(3, "baseline"),), depth=100_000),
    Row("match-scattered", "A message finds one of 100,000 receives, scattered tags",
        "match-receives", 8, (Goal(3, "baseline"),), scattered=True, depth=100_000),
    Row("provider-single", "8 B tagged through the provider, one at a time", "calls", 8,
        (Goal(15, "baseline", added=True),), depth=1),
    Row("provider-window", "8 B tagged through the provider, 32 at a time", "calls", 8,
        (Goal(15, "baseline", added=True),), depth=32),
)

SWEEPS = (
    Sweep(Row("sweep-latency", "One-way time on one node", "pingpong", 8),
          (8, 64, 512, 4 * KIB, 32 * KIB, 256 * KIB)),
    Sweep(Row("sweep-bandwidth", "A stream on one node", "stream", KIB),
          (KIB, 4 * KIB, 16 * KIB, 64 * KIB, 256 * KIB, MIB, 16 * MIB)),
    Sweep(Row("sweep-udp-bandwidth", "A stream between two gateways", "stream", KIB, remote=True),
          (KIB, 8 * KIB, 64 * KIB, 512 * KIB, 4 * MIB)),
)
# fmt: on
