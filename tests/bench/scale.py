"""What Weft costs with many endpoints, peers or resources, or with very large transfers."""

import contextlib
import http.client
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from support import BUILD_DIR, LOCAL, TIMEOUT, Gateway, Host, Process, Testbed, wait_until

from . import restart, sharing, usage
from .results import Finding
from .rig import MTU, Rig, RunError, output_of
from .rows import KIB, MIB, size_name

_SCALE = BUILD_DIR / "tests/weft-bench-scale"
_CONTROL = BUILD_DIR / "tests/weft-bench-control"
_SETUP_TIMEOUT = 300.0
# Enough small messages to go all the way round a pair's rings.
_LAP = 4096


@dataclass(frozen=True)
class Effort:
    samples: int
    shrink: int = 1  # Divides the counts and the sizes.

    def of(self, amount: int) -> int:
        return max(2, amount // self.shrink)


@contextlib.contextmanager
def _gateway(rig: Rig, *flags: object, host: Host = LOCAL) -> Iterator[Gateway]:
    """A new one, which has no history in its heap and costs later rows nothing."""
    gateway = rig.testbed.gateway(*flags, host=host)
    try:
        yield gateway
    finally:
        gateway.kill()


def _start(rig: Rig, gateway: Gateway, loop: str, **flags: object) -> Process:
    flags |= {"socket": gateway.socket, "active_core": rig.cores[0], "passive_core": rig.cores[1]}
    return rig.testbed.spawn([_SCALE, f"--loop={loop}", *(f"--{k}={v}" for k, v in flags.items())])


def _numbers(process: Process) -> list[float]:
    return [float(word) for word in output_of(process, _SETUP_TIMEOUT).split()]


def _call(rig: Rig, gateway: Gateway, loop: str, **flags: object) -> list[float]:
    flags |= {"gateway": gateway.address, "loop": loop}
    return _numbers(rig.testbed.spawn([_CONTROL, *(f"--{k}={v}" for k, v in flags.items())]))


def _await_line(process: Process, line: str) -> None:
    def printed() -> bool:
        running = process.running
        if line in process.log().splitlines():
            return True
        if not running:
            raise RunError(f"it ended before {line!r}: {process.log().strip()}")
        return False

    wait_until(printed, f"{line!r} from a program", _SETUP_TIMEOUT)


def _advance(program: Process, stage: str) -> None:
    program.tell("")
    _await_line(program, stage)


def idle_endpoints(rig: Rig, effort: Effort) -> list[Finding]:
    count = effort.of(100)
    with _gateway(rig) as gateway:
        program = _start(rig, gateway, "idle", count=count, burst=_LAP)
        both = (gateway.process, program)
        _await_line(program, "warm")
        warm = usage.held_bytes(both)
        _advance(program, "attached")
        attached = usage.held_bytes(both)

        start, used = time.monotonic(), usage.cpu_seconds(gateway.process)
        time.sleep(0.5 * effort.samples)
        share = (usage.cpu_seconds(gateway.process) - used) / (time.monotonic() - start)
        resident = usage.resident_bytes(gateway.process)

        _advance(program, "paired")
        paired = usage.held_bytes(both)
        program.kill()
    return [
        Finding(f"A gateway with {count} idle endpoints: CPU", 100 * share, "% of a core", 1),
        Finding(f"A gateway with {count} idle endpoints: resident", resident / 1e6, "MB", 100),
        Finding(
            "An idle endpoint with its attachment", (attached - warm) / count / KIB, "KiB", 256
        ),
        Finding("A local pair with small messages", (paired - attached) / count / KIB, "KiB", 160),
    ]


def idle_gateways(rig: Rig, effort: Effort) -> list[Finding]:
    """A gateway keeps a peer for each fabric and address, so fabrics stand in for addresses."""
    warm, count = effort.of(100), effort.of(400)
    with _gateway(rig) as dialler, _gateway(rig) as callee:
        ends = (dialler, callee)
        for gateway in ends:
            _call(rig, gateway, "fabrics", count=warm + count)
        _call(rig, dialler, "connect", other_gateway=callee.address, count=warm)
        before = [usage.held_bytes([end.process]) for end in ends]
        _call(rig, dialler, "connect", other_gateway=callee.address, first=warm, count=count)
        after = [usage.held_bytes([end.process]) for end in ends]
        states = [peer["state"] for peer in dialler.ctl_json("list", "peers")]
    if states != ["up"] * (warm + count):
        raise RunError(f"{states.count('up')} of {warm + count} connections are up")
    each = max(late - early for early, late in zip(before, after, strict=True)) / count
    return [Finding("An idle remote gateway", each / KIB, "KiB", 16, f"over {count} connections")]


def crowd(rig: Rig, effort: Effort) -> list[Finding]:
    peers, burst = effort.of(1000), effort.of(20_000)
    flags = {"depth": peers, "count": 4 * effort.samples, "burst": burst, "warm_up": burst // 10}
    with _gateway(rig) as gateway:
        alone, crowded, ratio = _numbers(_start(rig, gateway, "crowd", **flags))
    detail = f"{1e6 * crowded:.3g} us against {1e6 * alone:.3g} alone"
    return [Finding(f"A busy pair with {peers:,} idle peers at each end", ratio, "x", 1.1, detail)]


def first_message(rig: Rig, effort: Effort) -> list[Finding]:
    attaches, gets = [], []
    with _gateway(rig) as gateway:
        for _ in range(effort.samples):
            attaches += _numbers(_start(rig, gateway, "first-message", count=effort.of(40)))
            gets += _call(rig, gateway, "get", count=effort.of(500))
    attach, get = statistics.median(attaches), statistics.median(gets)
    title = "Attach, resolve and deliver a message, against a gRPC Get"
    return [Finding(title, attach / get, "x", 20, f"{1e6 * attach:.0f} us against {1e6 * get:.0f}")]


def many_resources(rig: Rig, effort: Effort) -> list[Finding]:
    most = effort.of(10_000)
    # In memory, since waiting for a disk would hide any growth.
    with Testbed("weft-bench-", Path("/dev/shm")) as testbed:
        small, large = testbed.gateway(), testbed.gateway()
        flags = {"other_gateway": large.address, "depth": most, "count": effort.of(200)}
        times = _call(rig, small, "growth", **flags)
    return [
        Finding(
            f"{call} with {most:,} resources, against {most // 10:,}",
            *(with_many / with_few, "x", 1.3),
            f"{1e6 * with_many:.0f} us against {1e6 * with_few:.0f}",
        )
        for call, (with_few, with_many) in (("Create", times[:2]), ("Get", times[2:]))
    ]


def _copy(source: Gateway, target: Gateway, size: int) -> float:
    """The bytes a second of a transfer between two new regions, checksums included."""
    name = "default/default/copied"
    for gateway in (source, target):
        gateway.ctl("create", "region", name, "--size", size)
    transfer = source.ctl_json("copy", name, f"{target.address}/{name}")
    for gateway in (source, target):
        gateway.ctl("delete", "region", name)
    start, end = (datetime.fromisoformat(transfer[key]) for key in ("create_time", "end_time"))
    return size / (end - start).total_seconds()


def long_transfer(rig: Rig, effort: Effort) -> list[Finding]:
    small, large = (MIB * effort.of(mebibytes) for mebibytes in (512, 5120))
    flags = ("--mtu", MTU, "--region-budget", 2 * large)
    rates, beyond = {}, {}
    with (
        _gateway(rig, *flags, host=rig.network) as source,
        _gateway(rig, *flags, host=rig.network) as target,
    ):
        for size, copies in ((small, min(3, effort.samples)), (large, 1)):
            rates[size] = statistics.median(_copy(source, target, size) for _ in range(copies))
            beyond[size] = sum(
                usage.peak_resident_bytes(g.process) - size for g in (source, target)
            )
    title = f"A transfer of {size_name(large)} against {size_name(small)}"
    return [
        Finding(
            *(f"{title}: rate", 100 * abs(rates[large] / rates[small] - 1), "% apart", 15),
            f"{rates[large] / 1e9:.2f} GB/s against {rates[small] / 1e9:.2f}",
        ),
        Finding(
            *(f"{title}: memory beyond the regions", beyond[large] / beyond[small], "x", 1.15),
            f"{beyond[large] / 1e6:.0f} MB against {beyond[small] / 1e6:.0f}, in both gateways",
        ),
    ]


def _scrape(gateway: Gateway) -> None:
    # Not with curl, whose start would cost the pair more than the scrape does.
    client = http.client.HTTPConnection(gateway.metrics_address, timeout=TIMEOUT)
    with contextlib.closing(client):
        client.request("GET", "/metrics")
        response = client.getresponse()
        response.read()
    if response.status != 200:
        raise RunError(f"/metrics answered {response.status}")


def scrape_cost(bursts: list[tuple[float, float]], start: float, end: float) -> float | None:
    """The median of the second around a scrape, over that of its bursts that ran clear of it."""
    middle = (start + end) / 2
    second = [(at, took) for at, took in bursts if abs(at - middle) <= 0.5]
    # The margin lets the caches fill again.
    clear = [took for at, took in second if not start <= at <= end + 0.05]
    if not clear:
        return None
    return statistics.median(took for _, took in second) / statistics.median(clear)


def scrapes(rig: Rig, effort: Effort) -> list[Finding]:
    count = effort.of(1000)
    spans = []
    with _gateway(rig) as gateway:
        idle = _start(rig, gateway, "idle", count=count, burst=1)
        _await_line(idle, "warm")
        _advance(idle, "attached")
        _advance(idle, "paired")
        _scrape(gateway)
        pair = _start(rig, gateway, "timeline", count=1000 * effort.samples, burst=effort.of(500))
        _await_line(pair, "started")
        started, used = time.monotonic(), usage.cpu_seconds(gateway.process)
        for second in range(effort.samples):
            time.sleep(max(0, started + second + 0.4 - time.monotonic()))
            start = time.monotonic()
            _scrape(gateway)
            spans.append((start, time.monotonic()))
        each = (usage.cpu_seconds(gateway.process) - used) / effort.samples
        lines = output_of(pair).splitlines()[1:]
        idle.kill()
    bursts = [(float(at), float(took)) for at, took in map(str.split, lines)]
    ratios = [ratio for span in spans if (ratio := scrape_cost(bursts, *span))]
    if not ratios:
        raise RunError("the pair never ran clear of a scrape: the machine is too busy")
    title = f"A scrape of {count:,} endpoints every second: a busy pair's median time"
    detail = f"a scrape takes the gateway {1e3 * each:.0f} ms of CPU"
    return [Finding(title, 100 * (statistics.median(ratios) - 1), "% more", 2, detail)]


CHECKS: dict[str, Callable[[Rig, Effort], list[Finding]]] = {
    "scale-idle-endpoints": idle_endpoints,
    "scale-idle-gateways": idle_gateways,
    "scale-crowd": crowd,
    "scale-first-message": first_message,
    "scale-resources": many_resources,
    "scale-scrape": scrapes,
    "scale-transfer": long_transfer,
    "scale-churn": lambda rig, effort: sharing.scrape_after_churn(rig, effort.of(50_000)),
    "udp-shared": lambda rig, effort: sharing.beside_flood(rig, effort.samples, effort.of(1000)),
    "udp-restart": lambda rig, effort: restart.measure(rig, effort.samples),
}
