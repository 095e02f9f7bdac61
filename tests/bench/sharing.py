"""What one tenant's flood costs another's small messages, and what churn costs a scrape."""

import contextlib
import statistics
import time
from typing import Any

from support import BUILD_DIR, Gateway
from support.attach_client import AttachClient
from support.churn import churn
from support.traffic import MIB, name_from

from .results import Finding
from .rig import MTU, Rig, RunError

_TAIL = BUILD_DIR / "tests/weft-bench-tail"
_FLOODER = "flood/d"
_FLOOD: dict[str, Any] = {
    "domain": _FLOODER,
    "min_size": MIB,
    "max_size": MIB,
    "shared": True,
    "verify": False,
}
_LINK_RATE = "250MB"


def _p99(rig: Rig, near: Gateway, far: Gateway, samples: int, count: int) -> float:
    flags = [f"--active_socket={near.socket}", f"--passive_socket={far.socket}"]
    flags += [f"--count={count}", f"--warm_up={count // 10}"]
    return statistics.median(rig.run_pair(_TAIL, flags, rig.network) for _ in range(samples))


def _beside_flood(rig: Rig, samples: int, count: int, link_rate: str) -> Finding:
    hosts = [rig.network.within("taskset", "--cpu-list", core) for core in rig.cores]
    flags = ("--mtu", MTU, "--link-rate", link_rate)
    near, far = (rig.testbed.gateway(*flags, host=host) for host in hosts)
    try:
        for gateway in (near, far):
            gateway.ctl("create", "fabric", _FLOODER.partition("/")[0])
            gateway.ctl("create", "domain", _FLOODER)
        idle = _p99(rig, near, far, samples, count)
        sink = rig.testbed.exercise(far, "receive", name="sink", **_FLOOD)
        peer = name_from(near, far, "sink", _FLOODER)
        flood = rig.testbed.exercise(near, "send", peer=peer, **_FLOOD)
        flood.expect_progress()
        loaded = _p99(rig, near, far, samples, count)
        done = flood.stop()
        sink.result()
    finally:
        near.kill()
        far.kill()
    setting = "no link rate" if link_rate == "0" else f"--link-rate {link_rate}"
    return Finding(
        *(
            f"The p99 of 8 B round trips in another fabric's flood, {setting}",
            loaded / idle,
            "x",
            5,
        ),
        f"{1e6 * loaded:.0f} us against {1e6 * idle:.0f} idle;"
        f" the flood moves {done['bytes'] / done['seconds'] / 1e6:.0f} MB/s",
    )


def beside_flood(rig: Rig, samples: int, count: int) -> list[Finding]:
    return [_beside_flood(rig, samples, count, link_rate) for link_rate in (_LINK_RATE, "0")]


def scrape_after_churn(rig: Rig, count: int) -> list[Finding]:
    gateway = rig.testbed.gateway()
    # Each holds three descriptors, and 4,500 fit in a fabric's share of a limit of 20,000.
    most_open = max(1, count * 9 // 100)
    try:
        with contextlib.closing(AttachClient(gateway.socket)) as client:
            client.hello().ok()
            churn(client, count, most_open)
            start = time.monotonic()
            status, text = gateway.http_get("/metrics")
            seconds = time.monotonic() - start
    finally:
        gateway.kill()
    if status != 200:
        raise RunError(f"/metrics answered {status}")
    title = f"A scrape after {count:,} endpoints, with {most_open:,} still open"
    return [Finding(title, seconds, "s", 1, f"{len(text) / 1e6:.1f} MB")]
