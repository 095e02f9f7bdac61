"""The instructions that a gateway runs for a message that shares its pass with no other."""

from guards.cases import CASES
from guards.counting import typical
from support import find_tool

from .results import Finding
from .rig import Effort, Rig, UnavailableError

_CASE = next(case for case in CASES if case.id == "udp-send-8")


def measure(rig: Rig, _effort: Effort) -> list[Finding]:
    if not find_tool("valgrind"):
        raise UnavailableError("valgrind is not installed")
    with rig.fresh_gateway() as gateway:
        both = typical(_CASE.count(rig.testbed, gateway)).instructions / _CASE.batch
    title = "A lone 8 B message, at each gateway"
    return [
        Finding(title, both / 2, "instructions", 1200, f"the mean of two, which run {both:.0f}")
    ]
