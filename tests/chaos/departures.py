"""Senders that end straight after their last completion, and the count of what they sent."""

import random
import signal
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from support import Gateway, Testbed, wait_until

from .load import ChaosError

DOMAIN = "default/departures"
_SIZES: dict[str, Any] = {"min_size": 512, "max_size": 12 << 10}
# How long a receiver may go without polling.
_MAX_GAP_US = 300_000
_STATUS_OF_END = {"return": 0, "_exit": 0, "kill": -signal.SIGKILL}


@dataclass(frozen=True)
class _Sender:
    source: Gateway
    target: Gateway
    end: str


class Departures:
    def __init__(
        self,
        testbed: Testbed,
        gateways: Sequence[Gateway],
        rng: random.Random,
        counts: Counter[str],
    ) -> None:
        self._testbed = testbed
        self._rng = rng
        self._counts = counts
        self._receivers = {
            gateway: testbed.exercise(
                gateway, "collect", domain=DOMAIN, name="r", max_gap_us=_MAX_GAP_US, **_SIZES
            )
            for gateway in gateways
        }
        self._last_seed = 0
        self._owed: dict[str, _Sender] = {}

    def depart(self) -> None:
        """Runs a few senders to their end."""
        running = {}
        for _ in range(3):
            source, target = self._rng.choices(list(self._receivers), k=2)
            sender = _Sender(source, target, self._rng.choice(list(_STATUS_OF_END)))
            self._last_seed += 1
            self._owed[str(self._last_seed)] = sender
            program = self._testbed.exercise(
                source,
                "depart",
                domain=DOMAIN,
                peer=f"{target.address}/{DOMAIN}/r",
                seed=self._last_seed,
                count=self._rng.choice((1, 1, 4, 16)),
                end=sender.end,
                **_SIZES,
            )
            running[program] = sender
        for program, sender in running.items():
            if (status := program.wait()) != _STATUS_OF_END[sender.end]:
                raise ChaosError(f"a sender ended with status {status}: {program.log()}")
            self._counts[f"senders by {sender.end}"] += 1

    def excuse(self, killed: Gateway) -> None:
        """What was still with this gateway may be lost, as its senders have ended too."""
        self._owed = {
            seed: sender
            for seed, sender in self._owed.items()
            if sender.source is not killed or sender.target is killed
        }

    def await_arrivals(self) -> None:
        def missing() -> dict[str, _Sender]:
            for receiver in self._receivers.values():
                if not receiver.running:
                    raise ChaosError(f"a receiver ended: {receiver.log().splitlines()[-1:]}")
                for event in receiver.events("collected"):
                    self._owed.pop(event["seed"], None)
            return self._owed

        try:
            wait_until(lambda: not missing(), "the last messages of senders that have ended")
        except TimeoutError:
            lost = (
                f"seed {seed} from {it.source.address} to {it.target.address}, ended by {it.end}"
                for seed, it in self._owed.items()
            )
            raise ChaosError(f"completed sends are missing: {'; '.join(lost)}") from None

    def finish(self) -> None:
        self.await_arrivals()
        for receiver in self._receivers.values():
            receiver.stop()
