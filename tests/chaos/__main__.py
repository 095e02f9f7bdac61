"""Kills clients and gateways at random under verified load, then looks for what was left behind.

One of the three gateways is never killed, since a restart would hide its leaks.
"""

import argparse
import contextlib
import os
import random
import signal
import sys
import time
from collections import Counter
from pathlib import Path

from support import Gateway, Testbed, run_main, wait_until
from support.holdings import descriptors, holdings, resident_bytes
from support.tables import text_table
from support.traffic import MIB

from .departures import DOMAIN, Departures
from .load import ChaosError, Flow, Route

_ONE, _OTHER = "default/one", "default/other"
# A few dead programs' worth above what the load needs, so that a leak soon refuses a successor.
_QUOTA = ("--max-endpoints", 16, "--max-registered", "128MiB")
_KILLS_BETWEEN_CHECKS = 10
# The allocator keeps freed pages, and the pools of workers keep their threads.
_HEAP_ALLOWANCE = 24 * MIB


def _routes(steady: Gateway, left: Gateway, right: Gateway) -> list[Route]:
    same, across = (_ONE, _ONE), (_ONE, _OTHER)
    return [
        Route("small", left, steady, same),
        Route("large", steady, right, across),
        Route("large", left, left, same),
        Route("shared", right, left, same),
        Route("shared", steady, steady, across),
        Route("rma", right, steady, same),
        Route("lent", steady, left, across),
        Route("lent", right, right, across),
    ]


def _census(gateway: Gateway) -> dict[str, object]:
    """What must return exactly. TCP connections and the sockets of UDP's flows come unasked."""
    process = gateway.process
    tables = (Path(f"/proc/{process.pid}/net/{name}") for name in ("tcp", "tcp6", "udp", "udp6"))
    held = holdings(gateway)
    targets = descriptors(process).values()
    lines = [line for table in tables if table.exists() for line in table.read_text().splitlines()]
    connections = {f"socket:[{line.split()[9]}]" for line in lines}
    return {
        **held,
        "descriptors": sum(target not in connections for target in targets),
        "shared bytes": resident_bytes(process, "Shmem"),
    }


class Chaos:
    def __init__(self, testbed: Testbed, seed: int) -> None:
        self._testbed = testbed
        self._rng = random.Random(seed)
        self.gateways = [testbed.gateway() for _ in range(3)]
        for gateway in self.gateways:
            for domain in (_ONE, _OTHER, DOMAIN):
                gateway.ctl("create", "domain", domain, *_QUOTA)
        self.kills: Counter[str] = Counter()
        self.verified: Counter[str] = Counter()
        self.departed: Counter[str] = Counter()

    def run(self, kills: int) -> None:
        routes = _routes(*self.gateways)
        flows = [Flow(self._testbed, route, self._rng, self.verified) for route in routes]
        departures = Departures(self._testbed, self.gateways, self._rng, self.departed)
        departures.depart()
        next_check = 0
        while (done := self.kills.total()) < kills:
            if done >= next_check:
                next_check += _KILLS_BETWEEN_CHECKS
                for flow in flows:
                    flow.await_progress()
                departures.await_arrivals()
            time.sleep(self._rng.uniform(0, 0.1))
            if self._rng.random() < 0.5:
                departures.depart()
            self._strike(flows, departures)
            for flow in flows:
                flow.check()
        for flow in flows:
            flow.await_progress()
        for flow in flows:
            flow.finish()
        departures.finish()

    def _strike(self, flows: list[Flow], departures: Departures) -> None:
        victims = self._rng.choices(("client", "gateway", "both"), (6, 3, 1))[0]
        # The client's successor starts last, as it needs its gateway.
        with contextlib.ExitStack() as aftermath:
            if victims != "gateway":
                flow = self._rng.choice(flows)
                aftermath.enter_context(flow.killed(active=self._rng.random() < 0.5))
                self.kills["clients"] += 1
            if victims != "client":
                self._restart(self._rng.choice(self.gateways[1:]), departures)

    def _restart(self, gateway: Gateway, departures: Departures) -> None:
        number = self._rng.choice((signal.SIGKILL, signal.SIGKILL, signal.SIGTERM))
        if (status := gateway.stop(number)) != (0 if number == signal.SIGTERM else -number):
            raise ChaosError(f"gateway {gateway.address} exited with {status}")
        self.kills[f"gateways by {number.name}"] += 1
        if number == signal.SIGKILL:
            departures.excuse(gateway)
        if self._rng.random() < 0.25:
            gateway.launch()
            time.sleep(self._rng.uniform(0, 0.1))
            gateway.kill()
            departures.excuse(gateway)
            self.kills["gateways while starting"] += 1
        gateway.start()


def _await_idle(gateway: Gateway) -> None:
    wait_until(lambda: holdings(gateway)["attachments"] == 0, "the attachments to end")


def _compare(gateway: Gateway, before: dict[str, object], heap_before: int) -> None:
    with contextlib.suppress(TimeoutError):
        wait_until(lambda: _census(gateway) == before, "the gateway to let go", timeout=20)
    after, heap = _census(gateway), resident_bytes(gateway.process, "Anon")
    rows = [[name, str(before[name]), str(after[name])] for name in before]
    rows.append(["heap MiB", f"{heap_before / MIB:.1f}", f"{heap / MIB:.1f}"])
    print(text_table([[f"gateway {gateway.address}", "before", "after"], *rows]), end="\n\n")
    if after != before or heap > heap_before + _HEAP_ALLOWANCE:
        raise ChaosError(f"gateway {gateway.address} holds more than it did")


def _run(testbed: Testbed, seed: int, kills: int) -> None:
    chaos = Chaos(testbed, seed)
    # Without kills first, so that what a gateway makes on first use is there.
    chaos.run(kills=0)
    for gateway in chaos.gateways:
        _await_idle(gateway)
    before = [(_census(node), resident_bytes(node.process, "Anon")) for node in chaos.gateways]
    chaos.run(kills)
    tallies = {
        "killed": chaos.kills,
        "ended at once": chaos.departed,
        "verified operations": chaos.verified,
    }
    for title, counts in tallies.items():
        print(f"{title}:", ", ".join(f"{count} {name}" for name, count in sorted(counts.items())))
    print()
    for gateway, (census, heap) in zip(chaos.gateways, before, strict=True):
        _compare(gateway, census, heap)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python3 -m chaos", description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="at least so many (default: 200)")
    kills = parser.parse_args().kills
    seed = int(os.environ.get("WEFT_TEST_SEED", random.randrange(2**32)))
    print(f"WEFT_TEST_SEED={seed}", flush=True)
    start = time.monotonic()
    with Testbed("weft-chaos-") as testbed:
        try:
            _run(testbed, seed, kills)
        except (ChaosError, RuntimeError, TimeoutError) as error:
            for name, log in testbed.logs(last_lines=20).items():
                if name.startswith("gateway"):
                    print(f"== {name}\n{log}")
            sys.exit(f"chaos failed with WEFT_TEST_SEED={seed}: {error}")
    print(f"chaos passed in {time.monotonic() - start:.0f} s")


if __name__ == "__main__":
    run_main(main)
