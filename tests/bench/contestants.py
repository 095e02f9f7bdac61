"""Who takes part in each row: Weft, the peers and the bare loops."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from support.libfabric import MPI_OVER_WEFT, WITH_PROVIDER

from . import runs
from .peers import Peers
from .rig import Rig, UnavailableError
from .rows import KIB, LOOPBACK, Row, Sweep

_MOST_INJECTED = 8 * KIB

Role = Literal["weft", "best peer", "bare", "baseline"]


@dataclass(frozen=True)
class Contestant:
    name: str  # A program, and after a comma the way in which it is run.
    role: Role  # For all but Weft, the reference that it competes to be.
    row: Row
    run: Callable[[int], float]  # From a count of operations to the seconds that each took.

    @property
    def program(self) -> str:
        return self.name.partition(",")[0]


def _entry(
    name: str, role: Role, run: Callable[..., float], rig: Rig, row: Row, *more: object
) -> Contestant:
    def run_in_conditions(count: int) -> float:
        with rig.conditions(row):
            return run(rig, row, *more, count)

    return Contestant(name, role, row, run_in_conditions)


def _over_tcp(
    name: str, run: Callable[..., float], rig: Rig, row: Row, *more: object
) -> list[Contestant]:
    """A peer under each congestion control, of which the better then counts."""
    contestants = []
    for control in rig.congestion_controls():
        title = f"{name}, {control}" if control else name
        under_control = dataclasses.replace(row, congestion_control=control)
        contestants.append(_entry(title, "best peer", run, rig, under_control, *more))
    return contestants


def _peer(
    name: str, transport: str, run: Callable[..., float], rig: Rig, row: Row, *more: object
) -> list[Contestant]:
    name = f"{name} {transport}".strip()
    if transport == "tcp":
        return _over_tcp(name, run, rig, row, *more)
    return [_entry(name, "best peer", run, rig, row, *more)]


def _baseline(name: str, rig: Rig, row: Row, **changes: Any) -> Contestant:
    return _entry(name, "baseline", runs.weft, rig, dataclasses.replace(row, **changes))


def _on_one_core(rig: Rig, row: Row) -> list[Contestant]:
    if row.loop == "calls":
        through_provider = _entry("Weft", "weft", runs.through_provider, rig, row)
        return [through_provider, _baseline("libweft", rig, row)]
    few = _baseline("Weft with 100", rig, row, depth=100)
    return [_entry("Weft", "weft", runs.weft, rig, row), few]


def _under_one_program(rig: Rig, row: Row, peers: Peers) -> list[Contestant]:
    if row.program == "MPICH":
        if not peers.mpich:
            raise UnavailableError("conda-forge's MPICH is not installed")
        over_weft = _entry(f"{peers.mpich} weft", "weft", runs.mpich, rig, row, "weft")
        return [over_weft, *_peer(peers.mpich, "tcp", runs.mpich, rig, row, "tcp")]
    if row.program == "NetPIPE":
        usual = "tcp" if row.remote else "vader"
        over_usual = {"pml": "ob1", "btl": f"self,{usual}"}
        over_weft = _entry("Open MPI weft", "weft", runs.netpipe, rig, row, MPI_OVER_WEFT)
        return [over_weft, *_peer("Open MPI", usual, runs.netpipe, rig, row, over_usual)]
    found = [
        _entry(f"{name} weft", "weft", runs.libfabric, rig, row, "weft", env | WITH_PROVIDER)
        for name, env in peers.libfabric.items()
    ]
    return found + _libfabric_peers(rig, row, peers, ["tcp" if row.remote else "shm"])


def _libfabric_peers(
    rig: Rig, row: Row, peers: Peers, providers: Sequence[str]
) -> list[Contestant]:
    return [
        contestant
        for name, env in peers.libfabric.items()
        for provider in providers
        for contestant in _peer(name, provider, runs.libfabric, rig, row, provider, env)
    ]


def _peers_in(rig: Rig, row: Row, peers: Peers, providers: Sequence[str]) -> list[Contestant]:
    found = [
        contestant
        for name, program in peers.ucx.items()
        for contestant in _peer(name, "tcp" if row.remote else "", runs.ucx, rig, row, program)
    ]
    return found + _libfabric_peers(rig, row, peers, providers)


def contestants_of(rig: Rig, row: Row, peers: Peers) -> list[Contestant]:
    if row.depth:
        return _on_one_core(rig, row)
    if row.program:
        return _under_one_program(rig, row, peers)
    found = [_entry("Weft", "weft", runs.weft, rig, row)]
    if row.loss_percent:
        return [*found, _baseline("Weft without loss", rig, row, loss_percent=0)]
    if row.sealed:
        return [*found, _baseline("Weft unsealed", rig, row, sealed=False)]
    if row.page_size:
        return [*found, _baseline("Weft, one range", rig, row, page_size=0)]
    bare = [_entry(f"bare {loop}", "bare", runs.bare, rig, row, loop) for loop in row.bare]
    if row.loop == "tail":
        # TCP's programs block, so it takes other processes to keep their cores busy.
        return found + _over_tcp("TCP", runs.tcp, rig, dataclasses.replace(row, busy=True)) + bare
    # The peers' tools make no completion for a short send either.
    if not row.remote and row.size <= _MOST_INJECTED:
        injecting = functools.partial(runs.weft, inject=True)
        found.append(_entry("Weft, injecting", "weft", injecting, rig, row))
    providers = ["tcp", "udp;ofi_rxd"] if row.remote else [] if row.loop == "write" else ["shm"]
    return found + _peers_in(rig, row, peers, providers) + bare


def _sweepers_at(rig: Rig, row: Row, peers: Peers) -> list[Contestant]:
    found = [_entry("Weft", "weft", runs.weft, rig, row)]
    if row.remote:
        found += _over_tcp("TCP", runs.tcp, rig, row)
        return found + (_peers_in(rig, row, peers, ["tcp"]) if row.path == LOOPBACK else [])
    if row.loop == "stream":
        shared = dataclasses.replace(row, shared=True)
        found.append(_entry("Weft, shared regions", "weft", runs.weft, rig, shared))
    return found + _peers_in(rig, row, peers.newest(), ["shm"])


def sweepers_of(rig: Rig, sweep: Sweep, peers: Peers) -> list[Contestant]:
    return [each for size in sweep.sizes for each in _sweepers_at(rig, sweep.row_at(size), peers)]
