"""Flows of verified traffic, each replaced when one of its programs is killed."""

import contextlib
import random
import signal
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from support import Exercise, Gateway, Testbed
from support.traffic import Traffic, start_traffic

# Below peer_timeout, so a death that is reported in time was noticed and not waited out.
_PROMPTLY = 25
# Lets every flow move on a small machine, and has sleeps and wake-ups meet the kills.
_MAX_GAP_US = 500


class ChaosError(Exception):
    """A guarantee did not hold."""


@dataclass(frozen=True)
class Route:
    kind: str
    source: Gateway
    target: Gateway
    domains: tuple[str, str]


class Flow:
    def __init__(
        self, testbed: Testbed, route: Route, rng: random.Random, verified: Counter[str]
    ) -> None:
        self._testbed = testbed
        self._route = route
        self._rng = rng
        self._verified = verified
        self._traffic = self._start()

    def _start(self) -> Traffic:
        route = self._route
        return start_traffic(
            *(self._testbed, route.kind, route.source, route.target, self._rng.getrandbits(32)),
            domains=route.domains,
            max_gap_us=_MAX_GAP_US,
        )

    def check(self) -> None:
        """Nothing may fail in a flow whose programs were left alone."""
        for program in (self._traffic.active, self._traffic.passive):
            if not program.running:
                raise ChaosError(f"{self._traffic.name} ended with {_last_words(program)}")

    def await_progress(self) -> None:
        self._traffic.active.expect_progress()

    @contextlib.contextmanager
    def killed(self, active: bool) -> Iterator[None]:
        """Kills one end. Afterwards, sees that the other is told and starts both again."""
        self.check()
        traffic = self._traffic
        victim, survivor = (traffic.active, traffic.passive)[:: 1 if active else -1]
        # One that only holds memory, or has yet to meet its peer, has nothing to hear.
        was_moving = bool(survivor.events("progress"))
        victim.kill()
        yield
        if was_moving:
            survivor.expect("error", timeout=_PROMPTLY)
        survivor.kill()
        for error in survivor.events("error"):
            unmet = not was_moving and error["code"] in ("not_found", "timed_out")
            if error["code"] not in ("peer_gone", "invalid_key") and not unmet:
                raise ChaosError(f"the survivor of {traffic.name} reports {error}")
        if survivor.wait() not in (1, -signal.SIGKILL):
            raise ChaosError(f"the survivor of {traffic.name} ended with {_last_words(survivor)}")
        for last in traffic.active.events("progress")[-1:]:
            self._verified[self._route.kind] += last["operations"]
        self._traffic = self._start()

    def finish(self) -> None:
        self._verified[self._route.kind] += self._traffic.stop()["operations"]


def _last_words(program: Exercise) -> str:
    return f"status {program.wait()}: {program.log().splitlines()[-1:]}"
