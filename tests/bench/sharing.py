"""What one tenant's flood costs another tenant's small messages, and TCP's part of the link."""

import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from support import Exercise, Gateway, Shape, wait_until
from support.traffic import MIB, name_from

from .results import Finding
from .rig import CONGESTION_CONTROLS, LIBWEFT, TCP, Effort, Rig, flags_of
from .rows import KIB, LOOPBACK

_FLOODER = "flood/d"
_FLOOD: dict[str, Any] = {
    "domain": _FLOODER,
    "min_size": MIB,
    "max_size": MIB,
    "shared": True,
    "verify": False,
}
_LINK_RATE = "250MB"
_DEEP_QUEUE = Shape(megabits=100, queue_bytes=MIB)
_SHALLOW_QUEUE = Shape(round_trip_ms=10, megabits=100, queue_bytes=32 * KIB)


@contextmanager
def _two_tenants(rig: Rig, path: Shape, *flags: object) -> Iterator[tuple[Gateway, Gateway]]:
    gateways = rig.start_gateways(path, *flags)
    try:
        for gateway in gateways:
            gateway.ctl("create", "fabric", _FLOODER.partition("/")[0])
            gateway.ctl("create", "domain", _FLOODER)
        yield gateways
    finally:
        for gateway in gateways:
            gateway.kill()


@contextmanager
def _flood(rig: Rig, source: Gateway, target: Gateway) -> Iterator[Exercise]:
    """Gives the flood's receiver, once messages arrive there."""
    sink = rig.testbed.exercise(target, "receive", name="sink", **_FLOOD)
    peer = name_from(source, target, "sink", _FLOODER)
    flood = rig.testbed.exercise(source, "send", peer=peer, **_FLOOD)
    try:
        sink.expect_progress()
        yield sink
    finally:
        # Ending in good order would take seconds on a slow link, for the messages under way.
        flood.kill()
        sink.kill()


def _bytes_a_second(sink: Exercise, since: float) -> float:
    """From the last report before that time until the first one from now on."""
    now = time.monotonic()
    wait_until(lambda: float(sink.events("progress")[-1]["clock"]) > now, "the flood to go on")
    reports = sink.events("progress")
    reports = reports[max(i for i, each in enumerate(reports) if each["clock"] <= since) :]
    # Several messages may share the link and end together, so two reports alone would mislead.
    clocks, amounts = ([each[key] for each in reports] for key in ("clock", "bytes"))
    return statistics.linear_regression(clocks, amounts).slope


def _part_of_link(bytes_a_second: float, path: Shape) -> float:
    return 100 * 8 * bytes_a_second / (1e6 * path.megabits)


def _round_trips(rig: Rig, near: Gateway, far: Gateway, seconds: float) -> list[float]:
    """Their median and their 99th percentile."""
    flags = flags_of(loop="tail", seconds=seconds, wait=True)
    flags += flags_of(active_socket=near.socket, passive_socket=far.socket)
    return rig.pair_figures(LIBWEFT, flags)


def _on_loopback(rig: Rig, effort: Effort, link_rate: str) -> Finding:
    def p99() -> float:
        samples = range(effort.samples)
        return statistics.median(_round_trips(rig, *ends, 0.1 / effort.shrink)[1] for _ in samples)

    with _two_tenants(rig, LOOPBACK, "--link-rate", link_rate) as ends:
        idle = p99()
        with _flood(rig, *ends) as sink:
            start = time.monotonic()
            loaded = p99()
            rate = _bytes_a_second(sink, start)
    setting = "no link rate" if link_rate == "0" else f"--link-rate {link_rate}"
    title = f"The p99 of 8 B round trips in another fabric's flood, {setting}"
    detail = f"{1e6 * loaded:.0f} us against {1e6 * idle:.0f} idle"
    return Finding(title, loaded / idle, "x", 5, f"{detail}; the flood moves {rate / 1e6:.0f} MB/s")


def on_loopback(rig: Rig, effort: Effort) -> list[Finding]:
    return [_on_loopback(rig, effort, link_rate) for link_rate in (_LINK_RATE, "0")]


def in_deep_queue(rig: Rig, effort: Effort) -> list[Finding]:
    seconds = 0.6 * effort.samples / effort.shrink
    with _two_tenants(rig, _DEEP_QUEUE) as ends:
        idle, _ = _round_trips(rig, *ends, seconds / 10)
        with _flood(rig, *ends) as sink:
            start = time.monotonic()
            median, p99 = _round_trips(rig, *ends, seconds)
            part = _part_of_link(_bytes_a_second(sink, start), _DEEP_QUEUE)
    title = "A flood on 100 Mbit/s with a queue of 1 MiB"
    detail = f"the median is {1e3 * median:.3g} ms, the p99 {1e3 * p99:.3g}, idle {1e3 * idle:.3g}"
    return [
        Finding(
            f"{title}: another fabric's round trip", 1e3 * (median - idle), "ms more", 5, detail
        ),
        Finding(f"{title}: its part of the link", part, "%", limit=None, least=85),
    ]


def _tcp_beside(rig: Rig, sink: Exercise, control: str, seconds: float) -> Finding:
    size = 16 * KIB
    rig.use_congestion_control(_SHALLOW_QUEUE, control)
    flags = [*flags_of(loop="flood", size=size, seconds=seconds), *rig.socket_flags(_SHALLOW_QUEUE)]
    start = time.monotonic()
    rate = size / rig.run_pair(TCP, flags, rig.ends(_SHALLOW_QUEUE)[0])
    # The first third of TCP's run is untimed.
    flood = _part_of_link(_bytes_a_second(sink, start + seconds / 2), _SHALLOW_QUEUE)
    return Finding(
        f"A flood on 100 Mbit/s with a queue of 32 KiB and 10 ms: the part of TCP with {control}",
        _part_of_link(rate, _SHALLOW_QUEUE),
        "%",
        limit=67,
        detail=f"the flood has {flood:.0f}%",
        least=33,
    )


def beside_tcp(rig: Rig, effort: Effort) -> list[Finding]:
    seconds = 0.6 * effort.samples / effort.shrink
    # TCP's bytes come from the passive side, so the flood's do too.
    with _two_tenants(rig, _SHALLOW_QUEUE) as (near, far), _flood(rig, far, near) as sink:
        return [_tcp_beside(rig, sink, control, seconds) for control in CONGESTION_CONTROLS]
