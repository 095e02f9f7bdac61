"""Takes interleaved samples of one row, and sorts them by how far apart the cores were."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from .contestants import Contestant
from .rig import RunError
from .rows import MIB, Row

DISTANCES = ("near", "far")
# A cache line takes well under this between cores that share a cache, and well over it otherwise.
FAR_NANOSECONDS = 170.0
_TRIAL_SECONDS_EACH = 50e-6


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
    """All that one contestant did in one row."""

    contestant: Contestant
    operations: int = 0  # In the next sample.
    samples: list[Sample] = field(default_factory=list)
    error: str | None = None

    def figures(self, distance: str) -> list[float]:
        return [sample.figure for sample in self.samples if sample.distance == distance]

    def run(self, count: int) -> float | None:
        """Seconds per operation. A peer that fails drops out; Weft may not."""
        try:
            return self.contestant.run(count)
        except RunError as error:
            if self.contestant.role == "weft":
                raise
            self.error = str(error)
            return None


def take_samples(
    row: Row,
    contestants: Sequence[Contestant],
    probe: Callable[[], float],
    samples: int,
    seconds: float,
) -> list[Series]:
    """Samples until all have `samples` at one distance, or have had twice as many turns."""
    everyone = [Series(contestant) for contestant in contestants]

    def resize(series: Series, seconds_per_operation: float) -> None:
        series.operations = max(4, round(seconds / seconds_per_operation))

    for series in everyone:
        # A short trial, to learn how many operations fill a sample. On a busy machine each can take
        # milliseconds.
        trial = min(2000, round(seconds / _TRIAL_SECONDS_EACH), 16 * MIB // row.size)
        if took := series.run(max(2, trial)):
            resize(series, took)

    for _ in range(2 * samples * len(everyone)):
        working = [series for series in everyone if series.error is None]
        if any(all(len(s.figures(d)) >= samples for s in working) for d in DISTANCES):
            break
        before = probe()
        # Whoever has the fewest samples at the present distance goes next, so that the turns
        # rotate and a rare distance is shared out evenly.
        series = min(working, key=lambda s: (len(s.figures(distance_of(before))), len(s.samples)))
        if took := series.run(series.operations):
            series.samples.append(Sample(row.figure(took), before, probe()))
            resize(series, took)
    return everyone
