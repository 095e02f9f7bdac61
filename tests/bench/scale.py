"""What Weft costs with many endpoints, peers or resources."""

import contextlib
import http.client
import statistics
import time
from pathlib import Path

from support import BUILD_DIR, TIMEOUT, Gateway, Process, Testbed
from support.attach_client import AttachClient
from support.churn import churn

from . import usage
from .results import Finding
from .rig import SETUP_TIMEOUT, Effort, Rig, RunError, await_line, output_of
from .rows import KIB

_SCALE = BUILD_DIR / "tests/weft-bench-scale"
_CONTROL = BUILD_DIR / "tests/weft-bench-control"
# Enough small messages to go all the way round a pair's rings.
_LAP = 4096


def _start(rig: Rig, gateway: Gateway, loop: str, **flags: object) -> Process:
    flags |= {"socket": gateway.socket, "active_core": rig.cores[0], "passive_core": rig.cores[1]}
    return rig.testbed.spawn([_SCALE, f"--loop={loop}", *(f"--{k}={v}" for k, v in flags.items())])


def _numbers(process: Process) -> list[float]:
    return [float(word) for word in output_of(process, SETUP_TIMEOUT).split()]


def _call(rig: Rig, gateway: Gateway, loop: str, **flags: object) -> list[float]:
    flags |= {"gateway": gateway.address, "loop": loop}
    return _numbers(rig.testbed.spawn([_CONTROL, *(f"--{k}={v}" for k, v in flags.items())]))


def _advance(program: Process, stage: str) -> None:
    program.tell("")
    await_line(program, stage)


def idle_endpoints(rig: Rig, effort: Effort) -> list[Finding]:
    count = effort.of(100)
    with rig.fresh_gateway() as gateway:
        program = _start(rig, gateway, "idle", count=count, burst=_LAP)
        both = (gateway.process.pid, program.pid)
        await_line(program, "warm")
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
    with rig.fresh_gateway() as dialler, rig.fresh_gateway() as callee:
        ends = (dialler, callee)
        for gateway in ends:
            _call(rig, gateway, "fabrics", count=warm + count)
        _call(rig, dialler, "connect", other_gateway=callee.address, count=warm)
        before = [usage.held_bytes([end.process.pid]) for end in ends]
        _call(rig, dialler, "connect", other_gateway=callee.address, first=warm, count=count)
        after = [usage.held_bytes([end.process.pid]) for end in ends]
        states = [peer["state"] for peer in dialler.ctl_json("list", "peers")]
    if states != ["up"] * (warm + count):
        raise RunError(f"{states.count('up')} of {warm + count} connections are up")
    each = max(late - early for early, late in zip(before, after, strict=True)) / count
    return [Finding("An idle remote gateway", each / KIB, "KiB", 16, f"over {count} connections")]


def crowd(rig: Rig, effort: Effort) -> list[Finding]:
    peers, burst = effort.of(1000), effort.of(20_000)
    flags = {"depth": peers, "count": 4 * effort.samples, "burst": burst, "warm_up": burst // 10}
    with rig.fresh_gateway() as gateway:
        alone, crowded, ratio = _numbers(_start(rig, gateway, "crowd", **flags))
    detail = f"{1e6 * crowded:.3g} us against {1e6 * alone:.3g} alone"
    return [Finding(f"A busy pair with {peers:,} idle peers at each end", ratio, "x", 1.1, detail)]


def first_message(rig: Rig, effort: Effort) -> list[Finding]:
    attaches, gets = [], []
    with rig.fresh_gateway() as gateway:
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
    with rig.fresh_gateway() as gateway:
        idle = _start(rig, gateway, "idle", count=count, burst=1)
        await_line(idle, "warm")
        _advance(idle, "attached")
        _advance(idle, "paired")
        _scrape(gateway)
        pair = _start(rig, gateway, "timeline", count=1000 * effort.samples, burst=effort.of(500))
        await_line(pair, "started")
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


def scrape_after_churn(rig: Rig, effort: Effort) -> list[Finding]:
    count = effort.of(50_000)
    # Each holds three descriptors, and 4,500 fit in a fabric's share of a limit of 20,000.
    most_open = max(1, count * 9 // 100)
    with rig.fresh_gateway() as gateway, contextlib.closing(AttachClient(gateway.socket)) as client:
        client.hello().ok()
        churn(client, count, most_open)
        start = time.monotonic()
        status, text = gateway.http_get("/metrics")
        seconds = time.monotonic() - start
    if status != 200:
        raise RunError(f"/metrics answered {status}")
    title = f"A scrape after {count:,} endpoints, with {most_open:,} still open"
    return [Finding(title, seconds, "s", 1, f"{len(text) / 1e6:.1f} MB")]
