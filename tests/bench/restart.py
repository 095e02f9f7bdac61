"""How soon traffic between two nodes resumes when one's gateway is replaced, as in an update."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from support import Exercise, wait_until
from support.traffic import name_from

from .rig import Rig

ID = "udp-restart"
GOAL_MS = 250
# How long the gateway stays away, in turn. Those who wait for it try less often as time passes.
_GAPS_SECONDS = (0.2, 1.0, 3.0)
# Large enough that the client reports the first operation after a pause.
_SIZE = 2048


@dataclass(frozen=True)
class Restarts:
    """From the start of each new process to the first round trip through it."""

    milliseconds: list[float]

    @property
    def outcome(self) -> str:
        return "met" if max(self.milliseconds) <= GOAL_MS else "missed"

    def as_table(self, table: Callable[[Sequence[Sequence[str]]], str]) -> str:
        low, high = min(self.milliseconds), max(self.milliseconds)
        median = statistics.median(self.milliseconds)
        figure = f"{median:.0f} ms ({low:.0f} to {high:.0f}, n={len(self.milliseconds)})"
        title = f"Traffic resumes after a new gateway starts ({ID})"
        verdict = f"all <= {GOAL_MS} ms {self.outcome}"
        return table([["Case", "Weft", "Target"], [title, figure, verdict]])


def _milliseconds_to_progress(client: Exercise, start: float) -> float:
    def reports() -> list[float]:
        return [event["clock"] for event in client.events("progress") if event["clock"] > start]

    return 1000 * (wait_until(reports, "traffic to resume")[0] - start)


def measure(rig: Rig, samples: int) -> Restarts:
    hosts = [rig.network.within("taskset", "--cpu-list", core) for core in rig.cores]
    near, far = (rig.testbed.gateway(host=host) for host in hosts)
    sizes: dict[str, Any] = {"min_size": _SIZE, "max_size": _SIZE}
    pong = rig.testbed.exercise(far, "pong", name="pong", **sizes)
    ping = rig.testbed.exercise(near, "ping", peer=name_from(near, far, "pong"), **sizes)
    milliseconds = []
    for sample in range(samples):
        ping.expect_progress()
        gateway = (far, near)[sample % 2]
        gateway.stop()
        time.sleep(_GAPS_SECONDS[sample % len(_GAPS_SECONDS)])
        start = time.monotonic()
        gateway.launch()
        milliseconds.append(_milliseconds_to_progress(ping, start))
    ping.stop()
    pong.result()
    near.stop()
    far.stop()
    return Restarts(milliseconds)
