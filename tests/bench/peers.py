"""Finds the peers that are installed."""

import re
from dataclasses import dataclass
from pathlib import Path

from support import CACHE_DIR, LOCAL, find_tool

_NEWER_PEERS = CACHE_DIR / "peers"
# Debian's MPICH cannot use libfabric, so this is conda-forge's, with a Python that has mpi4py.
MPICH = CACHE_DIR / "mpich"


@dataclass(frozen=True)
class Peers:
    """The installed versions, by name."""

    ucx: dict[str, Path]  # Each one's ucx_perftest.
    libfabric: dict[str, dict[str, str]]  # The environment that selects each one's library.
    mpich: str | None = None

    def names(self) -> list[str]:
        return [*self.ucx, *self.libfabric, *([self.mpich] if self.mpich else [])]

    def newest(self) -> "Peers":
        return Peers(dict(list(self.ucx.items())[-1:]), dict(list(self.libfabric.items())[-1:]))


def find_peers() -> Peers:
    peers = Peers({}, {})
    for program in (find_tool("ucx_perftest"), _NEWER_PEERS / "bin/ucx_perftest"):
        if program and Path(program).exists():
            about = LOCAL.run(Path(program).with_name("ucx_info"), "-v").stdout
            peers.ucx["UCX " + re.findall(r"\d+\.\d+", about)[0]] = Path(program)
    if find_tool("fi_pingpong"):
        environments: list[dict[str, str]] = [{}]
        if (_NEWER_PEERS / "lib/libfabric.so.1").exists():
            environments.append({"LD_LIBRARY_PATH": str(_NEWER_PEERS / "lib")})
        for env in environments:
            about = LOCAL.run("fi_info", "--version", env=env).stdout
            peers.libfabric["libfabric " + re.findall(r"libfabric: (\d+\.\d+)", about)[0]] = env
    if not (MPICH / "bin/mpichversion").exists():
        return peers
    about = LOCAL.run(MPICH / "bin/mpichversion").stdout
    return Peers(peers.ucx, peers.libfabric, "MPICH " + re.findall(r"\d+\.\d+", about)[0])
