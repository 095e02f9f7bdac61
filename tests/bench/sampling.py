"""Takes interleaved samples, and sorts them by how far apart the cores were."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .contestants import Contestant, Role
from .rig import RunError
from .rows import KIB, MIB, Row

DISTANCES = ("near", "far")
# A cache line takes well under this between cores that share a cache, and well over it otherwise.
FAR_NANOSECONDS = 170.0
_TRIAL_SECONDS_EACH = 50e-6
# A reference will not be the best if its best sample is this far behind another's median: after
# one sample, and after two or more.
_HOPELESS = (1.5, 1.1)
# An operation takes about as long as moving this many bytes more would.
_OVERHEAD_BYTES = 4 * KIB


def distance_of(nanoseconds: float) -> str:
    return "far" if nanoseconds > FAR_NANOSECONDS else "near"


@dataclass(frozen=True)
class Sample:
    figure: float
    probe_before_ns: float
    probe_after_ns: float

    @property
    def distance(self) -> str | None:
        """None if the cores moved during the sample, which then counts for nothing."""
        before, after = distance_of(self.probe_before_ns), distance_of(self.probe_after_ns)
        return before if before == after else None


@dataclass
class Series:
    """All that one contestant did at one size."""

    name: str
    role: Role
    size: int
    samples: list[Sample] = field(default_factory=list)
    error: str | None = None

    def figures(self, distance: str) -> list[float]:
        return [sample.figure for sample in self.samples if sample.distance == distance]


class _Paces:
    """How long each program's last operations took, which tells how many will fill a sample."""

    def __init__(self) -> None:
        self._seconds_a_byte: dict[str, float] = {}

    def note(self, contestant: Contestant, seconds_each: float) -> None:
        size = contestant.row.size + _OVERHEAD_BYTES
        self._seconds_a_byte[contestant.program] = seconds_each / size

    def guess(self, contestant: Contestant) -> float | None:
        pace = self._seconds_a_byte.get(contestant.program)
        return pace and pace * (contestant.row.size + _OVERHEAD_BYTES)


class _Runner:
    def __init__(self, contestant: Contestant, seconds: float, paces: _Paces) -> None:
        self.series = Series(contestant.name, contestant.role, contestant.row.size)
        self.row: Row = contestant.row
        self._contestant = contestant
        self._seconds = seconds
        self._paces = paces
        self._seconds_each: float | None = None

    def try_out(self) -> None:
        """A short run to learn the pace, unless the program has run in another way or size."""
        if self.row.loop == "tail" or self._paces.guess(self._contestant):
            return
        # On a busy machine each operation can take milliseconds.
        count = min(2000, round(self._seconds / _TRIAL_SECONDS_EACH), 16 * MIB // self.row.size)
        self._run(1 if self.row.program == "MPICH" else max(2, count))

    def sample(self) -> float | None:
        """A figure, unless a wrong guess of the pace made the run too short."""
        if self.row.loop == "tail":
            percentile = self._run(round(1e6 * self._seconds))
            return percentile and self.row.figure(percentile)
        known = self._seconds_each
        guess = known or self._paces.guess(self._contestant) or self._seconds
        count = max(2, round(self._seconds / guess))
        if (seconds_each := self._run(count)) is None:
            return None
        self._seconds_each = seconds_each
        # A slow start misleads a trial, and would weigh too much in so short a sample.
        too_short = known is None and count * seconds_each < 0.25 * self._seconds
        return None if too_short else self.row.figure(seconds_each)

    def _run(self, count: int) -> float | None:
        """A peer that fails drops out. Weft may not fail."""
        try:
            seconds_each = self._contestant.run(count)
        except RunError as error:
            if self.series.role == "weft":
                raise
            self.series.error = str(error)
            return None
        self._paces.note(self._contestant, seconds_each)
        return seconds_each

    def costs(self, distance: str) -> list[float]:
        return [self.row.cost(figure) for figure in self.series.figures(distance)]

    def is_hopeless(self, rivals: Sequence["_Runner"], distance: str) -> bool:
        costs = self.costs(distance)
        if self.series.role == "weft" or not costs:
            return False
        margin = _HOPELESS[min(len(costs), len(_HOPELESS)) - 1]
        kind = (self.series.role, self.series.size)
        theirs = (r.costs(distance) for r in rivals if (r.series.role, r.series.size) == kind)
        return any(
            len(c) >= min(2, len(costs)) and min(costs) > margin * statistics.median(c)
            for c in theirs
        )


def take_samples(
    contestants: Sequence[Contestant],
    probe: Callable[[], float],
    samples: int,
    seconds: float,
    only_best_counts: bool = True,
) -> list[Series]:
    """Samples until all have `samples` at one distance, or have had twice as many turns."""
    paces = _Paces()
    runners = [_Runner(contestant, seconds, paces) for contestant in contestants]
    for runner in runners:
        runner.try_out()

    def wanting(distance: str) -> list[_Runner]:
        return [
            runner
            for runner in runners
            if runner.series.error is None
            and len(runner.costs(distance)) < samples
            and not (only_best_counts and runner.is_hopeless(runners, distance))
        ]

    before = probe()
    for _ in range(2 * samples * len(runners)):
        if not all(wanting(distance) for distance in DISTANCES):
            break
        # Whoever has the fewest samples at the present distance goes next, so that the turns
        # rotate and a rare distance is shared out evenly.
        now = distance_of(before)
        runner = min(wanting(now), key=lambda r: (len(r.costs(now)), len(r.series.samples)))
        figure = runner.sample()
        after = probe()
        if figure:
            runner.series.samples.append(Sample(figure, before, after))
        before = after
    return [runner.series for runner in runners]
