"""What is timed, and the ratios that Weft is held to."""

import dataclasses
from dataclasses import dataclass
from typing import Literal

from support import Shape

KIB = 1 << 10
MIB = 1 << 20

LOOPBACK = Shape()

Loop = Literal[
    "pingpong", "tail", "stream", "read", "write", "burst", "one-sided",
    "calls", "match-receives", "match-messages",
]  # fmt: skip
Program = Literal["fi_pingpong", "NetPIPE", "MPICH"]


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
    loop: Loop
    size: int
    targets: tuple[Goal, ...] = ()
    bare: tuple[str, ...] = ()  # Loops of weft-bench-bare, of which the best is the limit.
    shared: bool = False
    cma: bool = True
    remote: bool = False
    path: Shape = LOOPBACK  # Between the gateways, and between a peer's two sides.
    congestion_control: str = ""  # Of a contestant that uses TCP.
    busy: bool = False  # Another process spins on each core.
    polls: bool = False  # Between gateways too, Weft's programs spin in Poll.
    page_size: int = 0  # Not 0: a read or a write is a list of ranges this long.
    grant: bool = False  # It reaches the memory by a grant, and not by a region's name.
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
        return self.loop not in ("stream", "read", "write")

    @property
    def minds_distance(self) -> bool:
        """Whether the time that a cache line takes between the cores can change the figure."""
        return not self.depth and self.loop != "tail" and self.path.round_trip_ms < 10

    @property
    def length(self) -> float:
        """Of a sample, in units of --seconds."""
        if self.depth:
            return 3  # The longer it is, the likelier that one of its batches runs undisturbed.
        if self.loop == "tail":
            return 6  # A percentile needs many round trips, and some take a time slice.
        # A connection needs time to reach its rate: by default, at least 20 round trips.
        return max(2, 0.4 * self.path.round_trip_ms) if self.remote else 1

    @property
    def unit(self) -> str:
        if self.is_time:
            return "ns" if self.depth else "ms" if self.program == "MPICH" else "us"
        return "GB/s" if self.size >= KIB else "M/s"

    def figure(self, seconds_per_operation: float) -> float:
        """A measurement in this row's unit."""
        if self.is_time:
            return seconds_per_operation * {"ns": 1e9, "us": 1e6, "ms": 1e3}[self.unit]
        return (self.size / 1e9 if self.unit == "GB/s" else 1e-6) / seconds_per_operation

    def cost(self, figure: float) -> float:
        """A figure turned so that less is better."""
        return figure if self.is_time else 1 / figure


@dataclass(frozen=True)
class Sweep:
    """One kind of traffic at several sizes. The row's targets hold at each of them."""

    row: Row
    sizes: tuple[int, ...]
    least_of_smaller: float = 0  # Weft's rate at any size, as a part of that at any smaller one.

    @property
    def id(self) -> str:
        return self.row.id

    def row_at(self, size: int) -> Row:
        return dataclasses.replace(self.row, size=size)


def size_name(size: int) -> str:
    units = (("GiB", KIB * MIB), ("MiB", MIB), ("KiB", KIB))
    return next((f"{size // unit} {name}" for name, unit in units if size % unit == 0), f"{size} B")


_ACCESSES: tuple[Loop, ...] = ("read", "write")
# The target of each program's 8 B time.
_ON_ONE_NODE: dict[Program, float] = {"fi_pingpong": 0.7, "NetPIPE": 1}
_PATHS = {0: "no delay", 2: "2 ms round trip", 20: "20 ms round trip"}
# Both sides of 8 KiB and of 256 KiB, near which messages begin to travel in another way.
_REMOTE_SIZES = (8192, 8200, 64 * KIB, 256 * KIB, 256 * KIB + 8, MIB, 8 * MIB, 64 * MIB)

# fmt: off
ROWS = (
    Row("latency-8", "8 B tagged, one-way time", "pingpong", 8,
        (Goal(1), Goal(1.3, "bare")), bare=("cache-line",)),
    Row("latency-4k", "4 KiB tagged, one-way time", "pingpong", 4 * KIB,
        (Goal(0.85),)),
    Row("rate-8", "8 B tagged, messages a second", "stream", 8,
        (Goal(2),), bare=("ring",)),
    *(
        Row(f"stream-{kibibytes}k", f"{kibibytes} KiB stream", "stream", kibibytes * KIB,
            (Goal(1.2),))
        for kibibytes in (1, 2, 4)
    ),
    Row("stream-1m-no-cma", "1 MiB stream, ordinary memory, CMA denied", "stream", MIB,
        (Goal(1.5),), bare=("bounce",), cma=False),
    Row("stream-1m-cma", "1 MiB stream, ordinary memory, CMA allowed", "stream", MIB,
        (Goal(1.4),), bare=("cma-halves", "bounce")),
    Row("stream-64m-cma", "64 MiB stream, ordinary memory, CMA allowed", "stream", 64 * MIB,
        (Goal(1.6),), bare=("cma-halves", "bounce-uncached")),
    Row("stream-1m-shared", "1 MiB stream between shared regions", "stream", MIB,
        (Goal(4),), bare=("shared-halves",), shared=True),
    Row("write-1m", "1 MiB write to a shared region", "write", MIB,
        (Goal(0.95, "bare"),), bare=("memcpy",)),
    Row("udp-stream-1m-shared", "1 MiB stream between shared regions", "stream", MIB,
        (Goal(1.2),), bare=("udp-gso",), shared=True, remote=True),
    Row("udp-stream-1m", "1 MiB tagged stream, ordinary memory", "stream", MIB,
        (Goal(0.9),), bare=("udp-gso-staged",), remote=True),
    Row("udp-rate-8", "8 B tagged, messages a second", "stream", 8,
        (Goal(40),), remote=True),
    Row("udp-latency-8", "8 B tagged, one-way time", "pingpong", 8,
        (Goal(1.15, "bare"),), bare=("udp-relay",), remote=True),
    Row("udp-busy-wait", "8 B in Wait beside a spinning process on each core, p99 round trip",
        "tail", 8, (Goal(5),), bare=("udp-sleeping-relay",), remote=True, busy=True),
    Row("udp-busy-poll", "8 B with both programs spinning in Poll, p99 round trip",
        "tail", 8, (Goal(5),), remote=True, polls=True),
    Row("udp-stream-1m-loss", "1 MiB stream between shared regions, 1% loss", "stream", MIB,
        (Goal(0.8, "baseline"),), shared=True, remote=True, loss_percent=1),
    Row("udp-stream-1m-sealed", "1 MiB stream between shared regions, AES-GCM", "stream", MIB,
        (Goal(0.5, "baseline"),), shared=True, remote=True, sealed=True),
    *(
        Row(f"udp-list-{loop}-{memory}-{kibibytes}k",
            f"4 MiB {loop} of a {memory}, as a list of {kibibytes} KiB pages", loop, 4 * MIB,
            (Goal(0.8, "baseline"),), remote=True, page_size=kibibytes * KIB,
            grant=memory == "grant")
        for loop in _ACCESSES
        for memory in ("region", "grant")
        for kibibytes in (1, 4)
    ),
    *(
        Row(f"{'udp-' if remote else ''}{program.lower()}-{suffix}",
            f"{program}, {size_name(size)}, one-way time", "pingpong", size,
            (Goal(_ON_ONE_NODE[program]),) if size == 8 and not remote else (),
            remote=remote, program=program)
        for remote in (False, True)
        for program in _ON_ONE_NODE
        for suffix, size in (("8", 8), ("1m", MIB))
    ),
    Row("udp-mpich-burst", "MPICH, 4,000 messages of 9 KiB", "burst", 9 * KIB,
        (Goal(1),), remote=True, program="MPICH"),
    Row("udp-mpich-one-sided", "MPICH, a round of mpi4py's one-sided operations", "one-sided", 8,
        (Goal(2),), remote=True, program="MPICH"),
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
    *(
        Sweep(Row(f"sweep-udp-{milliseconds}ms", f"A stream between two gateways, {path}",
                  "stream", KIB, (Goal(0.9),), remote=True, path=Shape(milliseconds)),
              _REMOTE_SIZES, least_of_smaller=0.8)
        for milliseconds, path in _PATHS.items()
    ),
)
# fmt: on
