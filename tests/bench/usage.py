"""What running programs take of the machine, as the kernel accounts it."""

import collections
import ctypes
import os
import re
import time
from collections.abc import Iterable
from pathlib import Path

from support import Process

from .rows import KIB

_SHARED_MAPPING = re.compile(r"^\S+ ...s \S+ \S+ (\d+) +/memfd:.*?^Pss: +(\d+)", re.M | re.S)


def cpu_seconds(process: Process) -> float:
    """Of all its threads, since it started."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(process.pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    return time.clock_gettime(clock.value)


def _field(pid: int, file: str, name: str) -> int:
    text = Path(f"/proc/{pid}/{file}").read_text()
    return KIB * int(re.findall(rf"^{name}:\s+(\d+) kB", text, re.MULTILINE)[0])


def resident_bytes(process: Process) -> int:
    return _field(process.pid, "smaps_rollup", "Rss")


def peak_resident_bytes(process: Process) -> int:
    return _field(process.pid, "status", "VmHWM")


def held_bytes(pids: Iterable[int]) -> int:
    """The processes' heaps, stacks and page tables, and each page of their shared memory once."""
    private = 0
    mapped: collections.Counter[int] = collections.Counter()
    allocated: dict[int, int] = {}
    for pid in pids:
        private += _field(pid, "smaps_rollup", "Anonymous") + _field(pid, "status", "VmPTE")
        proc = Path(f"/proc/{pid}")
        for inode, kibibytes in _SHARED_MAPPING.findall((proc / "smaps").read_text()):
            mapped[int(inode)] += KIB * int(kibibytes)
        # A page that was allocated and never touched is in no mapping.
        for descriptor in (proc / "fd").iterdir():
            try:
                if os.readlink(descriptor).startswith("/memfd:"):
                    file = descriptor.stat()
                    allocated[file.st_ino] = 512 * file.st_blocks
            except FileNotFoundError:
                continue  # It has closed since the listing.
    inodes = mapped.keys() | allocated.keys()
    return private + sum(max(mapped[inode], allocated.get(inode, 0)) for inode in inodes)
