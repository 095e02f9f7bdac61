"""Takes interleaved samples, and sorts them by how far apart the cores were."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .contestants import Contestant, Role
from .rig import RunError
from .rows import MIB, Row

DISTANCES = ("near", "far")
# A cache line takes well under this between cores that share a cache, and well over it otherwise.
FAR_NANOSECONDS = 170.0
_TRIAL_SECONDS_EACH = 50e-6
# A reference whose best of two samples is this far behind another's median will not be the best.
_HOPELESS = 1.5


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


class _Runner:
    def __init__(self, contestant: Contestant, seconds: float) -> None:
        self.series = Series(contestant.name, contestant.role, contestant.row.size)
        self.row: Row = contestant.row
        self._run = contestant.run
        self._seconds = seconds
        # The first run is a short trial, to learn how many operations fill a sample. On a busy
        # machine each can take milliseconds.
        trial = min(2000, round(seconds / _TRIAL_SECONDS_EACH), 16 * MIB // self.row.size)
        self._operations = max(2, trial)
        self._runs = 0

    def run(self) -> float | None:
        """A figure, unless the run was a trial. A peer that fails drops out; Weft may not."""
        try:
            seconds_each = self._run(self._operations)
        except RunError as error:
            if self.series.role == "weft":
                raise
            self.series.error = str(error)
            return None
        share_filled = self._operations * seconds_each / self._seconds
        self._operations = max(4, round(self._seconds / seconds_each))
        self._runs += 1
        # A slow start misleads the first trial, and would weigh too much in so short a sample.
        is_trial = self._runs == 1 or (self._runs == 2 and share_filled < 0.25)
        return None if is_trial else self.row.figure(seconds_each)

    def costs(self, distance: str) -> list[float]:
        return [self.row.cost(figure) for figure in self.series.figures(distance)]

    def is_hopeless(self, rivals: Sequence["_Runner"], distance: str) -> bool:
        costs = self.costs(distance)
        if self.series.role == "weft" or len(costs) < 2:
            return False
        theirs = [r.costs(distance) for r in rivals if r.series.role == self.series.role]
        return any(len(c) >= 2 and min(costs) > _HOPELESS * statistics.median(c) for c in theirs)


def take_samples(
    contestants: Sequence[Contestant],
    probe: Callable[[], float],
    samples: int,
    seconds: float,
    only_best_counts: bool = True,
) -> list[Series]:
    """Samples until all have `samples` at one distance, or have had twice as many turns."""
    runners = [_Runner(contestant, seconds) for contestant in contestants]
    for runner in runners:
        runner.run()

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
        figure = runner.run()
        after = probe()
        if figure:
            runner.series.samples.append(Sample(figure, before, after))
        before = after
    return [runner.series for runner in runners]
