"""How soon traffic between two nodes resumes when one's gateway is replaced, as in an update."""

import statistics
import time
from typing import Any

from support import Exercise, wait_until
from support.traffic import name_from

from .results import Finding
from .rig import Rig
from .rows import LOOPBACK

_GOAL_MS = 250
# How long the gateway stays away, in turn. Those who wait for it try less often as time passes.
_GAPS_SECONDS = (0.2, 1.0, 3.0)
# Large enough that the client reports the first operation after a pause.
_SIZE = 2048


def _milliseconds_to_progress(client: Exercise, start: float) -> float:
    def reports() -> list[float]:
        return [event["clock"] for event in client.events("progress") if event["clock"] > start]

    return 1000 * (wait_until(reports, "traffic to resume")[0] - start)


def measure(rig: Rig, samples: int) -> list[Finding]:
    """From the start of each new process to the first round trip through it."""
    near, far = rig.start_gateways(LOOPBACK)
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
    title = f"Traffic resumes after a new gateway starts, the slowest of {samples}"
    detail = f"the median is {statistics.median(milliseconds):.0f} ms"
    return [Finding(title, max(milliseconds), "ms", _GOAL_MS, detail)]
