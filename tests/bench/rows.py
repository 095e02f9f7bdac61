"""What is measured, and the ratios that Weft is held to."""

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
    first: Goal | None  # What Weft must reach.
    targets: tuple[Goal, ...]  # What it aims for.
    bare: str | None = None  # A loop of weft-bench-bare.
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


# fmt: off
ROWS = (
    Row("latency-8", "8 B tagged, one-way time", "pingpong", 8,
        Goal(1.25), (Goal(1), Goal(1.3, "bare")), bare="cache-line"),
    Row("latency-4k", "4 KiB tagged, one-way time", "pingpong", 4 * KIB,
        Goal(1.25), (Goal(0.85),)),
    Row("rate-8", "8 B tagged, messages a second", "stream", 8,
        Goal(1), (Goal(2),), bare="ring"),
    Row("stream-1m-no-cma", "1 MiB stream, ordinary memory, CMA denied", "stream", MIB,
        Goal(1), (Goal(1.5),), bare="bounce", cma=False),
    Row("stream-1m-cma", "1 MiB stream, ordinary memory, CMA allowed", "stream", MIB,
        None, (Goal(1.4),), bare="cma-halves"),
    Row("stream-64m-cma", "64 MiB stream, ordinary memory, CMA allowed", "stream", 64 * MIB,
        None, (Goal(1.6),), bare="cma-halves"),
    Row("stream-1m-shared", "1 MiB stream between shared regions", "stream", MIB,
        Goal(1.7), (Goal(3),), bare="shared-halves", shared=True),
    Row("write-1m", "1 MiB write to a shared region", "write", MIB,
        Goal(0.9), (Goal(0.95, "bare"),), bare="memcpy"),
    Row("udp-stream-1m-shared", "1 MiB stream between shared regions", "stream", MIB,
        Goal(0.6), (Goal(1.2),), bare="udp-gso", shared=True, remote=True),
    Row("udp-stream-1m", "1 MiB tagged stream, ordinary memory", "stream", MIB,
        Goal(0.3), (Goal(0.7),), remote=True),
    Row("udp-rate-8", "8 B tagged, messages a second", "stream", 8,
        Goal(10), (Goal(40),), remote=True),
    Row("udp-latency-8", "8 B tagged, one-way time", "pingpong", 8,
        Goal(4), (Goal(2),), remote=True),
    Row("udp-stream-1m-loss", "1 MiB stream between shared regions, 1% loss", "stream", MIB,
        None, (Goal(0.6, "baseline"),), shared=True, remote=True, loss_percent=1),
    Row("udp-stream-1m-sealed", "1 MiB stream between shared regions, AES-GCM", "stream", MIB,
        None, (Goal(0.4, "baseline"),), shared=True, remote=True, sealed=True),
    Row("match-receives", "A message finds one of 100,000 receives", "match-receives", 8,
        Goal(3, "baseline"), (), depth=100_000),
    Row("match-messages", "A receive finds one of 100,000 messages", "match-messages", 8,
        Goal(3, "baseline"), (), depth=100_000),
    Row("match-scattered", "A message finds one of 100,000 receives, scattered tags",
        "match-receives", 8, None, (Goal(3, "baseline"),), scattered=True, depth=100_000),
    Row("provider-single", "8 B tagged through the provider, one at a time", "calls", 8,
        Goal(15, "baseline", added=True), (), depth=1),
    Row("provider-window", "8 B tagged through the provider, 32 at a time", "calls", 8,
        Goal(15, "baseline", added=True), (), depth=32),
    *(
        Row(f"{'udp-' if remote else ''}{program.lower()}-{suffix}",
            f"{program}, {words}, one-way time", "pingpong", size,
            None, (), remote=remote, program=program)
        for remote in (False, True)
        for program in _PROGRAMS
        for suffix, words, size in (("8", "8 B", 8), ("1m", "1 MiB", MIB))
    ),
)
# fmt: on
