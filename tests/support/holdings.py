"""What a process holds, for tests that look for leaks."""

import contextlib
import os
import re
from pathlib import Path

from .gateway import Gateway
from .process import Process


def descriptors(process: Process) -> dict[Path, str]:
    """What each open descriptor refers to, by a path that opens it."""
    targets = {}
    for link in Path(f"/proc/{process.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            targets[link] = os.readlink(link)
    return targets


def mapped_memory(process: Process, name: str = "") -> list[int]:
    """The inode of each mapping of a memfd whose name starts so."""
    lines = Path(f"/proc/{process.pid}/maps").read_text().splitlines()
    return [int(line.split()[4]) for line in lines if f"/memfd:{name}" in line]


def resident_bytes(process: Process, kind: str) -> int:
    """`kind` is Anon or Shmem."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.findall(rf"Rss{kind}:\s*(\d+) kB", status)[0]) << 10


def holdings(gateway: Gateway) -> dict[str, object]:
    """All that a gateway keeps on behalf of clients."""
    metrics = gateway.metrics()
    gauges = (
        "attachments",
        "domain_endpoints",
        "domain_regions",
        "domain_registered_bytes",
        "domain_channel_bytes",
        "domain_unexpected_granted_bytes",
    )
    targets = descriptors(gateway.process).values()
    return {
        **{name: metrics.total(f"weft_{name}") for name in gauges},
        # Files, not mappings: an endpoint that stays gains mappings as its staging grows.
        "mapped memfds": len(set(mapped_memory(gateway.process))),
        "memfd descriptors": sum("memfd:" in target for target in targets),
        "files": sorted(path.name for path in gateway.state_dir.glob("*/**/*")),
    }
