"""What a very long `weftctl copy` takes in time and in memory."""

import statistics
from datetime import datetime

from support import Gateway

from . import runs, usage
from .results import Finding
from .rig import MTU, Effort, Rig
from .rows import MIB, ROWS, size_name

_STREAM = next(row for row in ROWS if row.id == "udp-stream-1m-shared")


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


def _stream_rates(rig: Rig, effort: Effort) -> list[float]:
    samples = range((effort.samples + 1) // 2)
    return [_STREAM.size / runs.weft(rig, _STREAM, effort.of(400)) for _ in samples]


def long_transfer(rig: Rig, effort: Effort) -> list[Finding]:
    small, large = (MIB * effort.of(mebibytes) for mebibytes in (512, 5120))
    flags = ("--mtu", MTU, "--region-budget", 2 * large)
    rates, beyond = {}, {}
    streams = _stream_rates(rig, effort)
    with (
        rig.fresh_gateway(*flags, host=rig.network) as source,
        rig.fresh_gateway(*flags, host=rig.network) as target,
    ):
        for size, copies in ((small, min(3, effort.samples)), (large, 1)):
            rates[size] = statistics.median(_copy(source, target, size) for _ in range(copies))
            beyond[size] = sum(
                usage.peak_resident_bytes(g.process) - size for g in (source, target)
            )
    stream = statistics.median(streams + _stream_rates(rig, effort))
    title = f"A transfer of {size_name(large)} against {size_name(small)}"
    return [
        Finding(
            f"A transfer of {size_name(large)} against the stream between regions",
            rates[large] / stream,
            "x",
            limit=None,
            detail=f"{rates[large] / 1e9:.2f} GB/s against {stream / 1e9:.2f}",
            least=0.85,
        ),
        Finding(
            *(f"{title}: rate", 100 * abs(rates[large] / rates[small] - 1), "% apart", 15),
            f"{rates[large] / 1e9:.2f} GB/s against {rates[small] / 1e9:.2f}",
        ),
        Finding(
            *(f"{title}: memory beyond the regions", beyond[large] / beyond[small], "x", 1.15),
            f"{beyond[large] / 1e6:.0f} MB against {beyond[small] / 1e6:.0f}, in both gateways",
        ),
    ]
