"""How Weft, each peer and each bare loop runs a row."""

import dataclasses
import functools
import re
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from support import BUILD_DIR, CACHE_DIR, LOCAL, Process, find_tool, free_port, wait_until
from support.libfabric import MPI_OVER_WEFT, WITH_PROVIDER, listens, mpi_job

from .rig import BARE, Rig, RunError, output_of
from .rows import KIB, MIB, Row, Sweep

_LIBWEFT = BUILD_DIR / "tests/weft-bench-libweft"
_LIBFABRIC = BUILD_DIR / "tests/weft-bench-libfabric"
_NEWER_PEERS = CACHE_DIR / "peers"
_WINDOW = 32  # As in message_loops.h.
_MOST_INJECTED = 8 * KIB
_HEAD_START_SECONDS = 0.02

Role = Literal["weft", "best peer", "bare", "baseline"]


@dataclass(frozen=True)
class Contestant:
    name: str
    role: Role  # For all but Weft, the reference that it competes to be.
    row: Row
    run: Callable[[int], float]  # From a count of operations to the seconds that each took.


@dataclass(frozen=True)
class Peers:
    """The installed versions, by name."""

    ucx: dict[str, Path]  # Each one's ucx_perftest.
    libfabric: dict[str, dict[str, str]]  # The environment that selects each one's library.

    def newest(self) -> "Peers":
        return Peers(dict(list(self.ucx.items())[-1:]), dict(list(self.libfabric.items())[-1:]))


def find_peers() -> Peers:
    peers = Peers({}, {})
    for program in (find_tool("ucx_perftest"), _NEWER_PEERS / "bin/ucx_perftest"):
        if program and Path(program).exists():
            about = LOCAL.run(Path(program).with_name("ucx_info"), "-v").stdout
            peers.ucx["UCX " + re.findall(r"\d+\.\d+", about)[0]] = Path(program)
    if find_tool("fi_pingpong") and _LIBFABRIC.exists():
        environments: list[dict[str, str]] = [{}]
        if (_NEWER_PEERS / "lib/libfabric.so.1").exists():
            environments.append({"LD_LIBRARY_PATH": str(_NEWER_PEERS / "lib")})
        for env in environments:
            about = LOCAL.run("fi_info", "--version", env=env).stdout
            peers.libfabric["libfabric " + re.findall(r"libfabric: (\d+\.\d+)", about)[0]] = env
    return peers


def _warm_up(count: int) -> int:
    return max(2, count // 10)


def _workload(loop: str, row: Row, count: int) -> list[str]:
    flags = {"loop": loop, "size": row.size, "count": count, "warm_up": _warm_up(count)}
    return [f"--{name}={value}" for name, value in (flags | {"depth": row.depth}).items()]


def _run_weft(rig: Rig, row: Row, count: int, inject: bool = False) -> float:
    active, passive = rig.gateways(row)
    flags = [
        *_workload(row.loop, row, count),
        *(f"--active_socket={active.socket}", f"--passive_socket={passive.socket}"),
        *(f"--shared={row.shared}", f"--wait={row.remote}", f"--scattered={row.scattered}"),
        f"--inject={inject}",
    ]
    with rig.losing(row.loss_percent):
        return rig.run_pair(_LIBWEFT, flags, rig.host(row))


def _run_bare(rig: Rig, row: Row, loop: str, count: int) -> float:
    return rig.run_pair(BARE, _workload(loop, row, count), rig.host(row))


def _listens(server: Process, port: int) -> bool:
    if not server.running:
        raise RunError(f"the server ended early: {server.log().strip()}")
    return listens(server, port)


def _sides(rig: Rig, row: Row) -> list[list[object]]:
    """The prefixes that give the active and the passive side their cores and gateways."""
    return [
        ["taskset", "--cpu-list", core, "env", f"WEFT_SOCKET={gateway.socket}"]
        for core, gateway in zip(rig.cores, rig.gateways(row), strict=True)
    ]


def _run_tool(
    rig: Rig,
    row: Row,
    command: Sequence[object],
    port_flags: tuple[str, str],
    env: Mapping[str, str],
) -> list[str]:
    """Runs a peer's own tool as server and client. Returns the fields of the client's last line."""
    port = free_port()
    active, passive = (rig.host(row).within(*side) for side in _sides(rig, row))
    server = rig.testbed.spawn([*command, port_flags[0], port], env, passive)

    def run_client() -> list[str]:
        client = rig.testbed.spawn([*command, port_flags[1], port, "127.0.0.1"], env, active)
        return output_of(client).splitlines()

    try:
        # Some of the peers' libraries take half a second to load, so both sides load them at once.
        time.sleep(_HEAD_START_SECONDS)
        try:
            lines = run_client()
        except RunError as error:
            if "refused" not in str(error):
                raise
            wait_until(lambda: _listens(server, port), "a peer's server to listen")
            lines = run_client()
        output_of(server)
    finally:
        server.kill()
    return [line for line in lines if re.match(r"\s*\d", line)][-1].split()


def _run_ucx(rig: Rig, row: Row, program: Path, count: int) -> float:
    test = {"pingpong": "tag_lat", "stream": "tag_bw", "write": "ucp_put_bw"}[row.loop]
    command = [program, "-t", test, "-s", row.size, "-n", count, "-w", _warm_up(count), "-f"]
    if row.loop != "pingpong":
        command += ["-O", _WINDOW]
    if row.remote:
        env = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    else:
        env = {"UCX_TLS": "sm,self" if row.cma else "posix,self"}
    fields = _run_tool(rig, row, command, ("-p", "-p"), env)
    # The overall time and the overall rate say the same. The larger has more digits.
    microseconds, per_second = float(fields[3]), float(fields[-1])
    return microseconds / 1e6 if microseconds * 1e3 > per_second else 1 / per_second


def _run_libfabric(rig: Rig, row: Row, provider: str, env: dict[str, str], count: int) -> float:
    env = env if row.cma else env | {"FI_SHM_DISABLE_CMA": "1"}
    if row.loop == "stream":
        flags = [*_workload("stream", row, count), f"--provider={provider}"]
        flags += ["--fabric_domain=lo"] if row.remote else []
        return rig.run_pair(_LIBFABRIC, flags, rig.host(row), env)
    command = ["fi_pingpong", "-p", provider, "-e", "rdm", "-m", "tagged", "-S", row.size]
    command += ["-I", count, *(["-d", "lo"] if row.remote and provider != "weft" else [])]
    fields = _run_tool(rig, row, command, ("-B", "-P"), env)
    # Both have two decimals, so again the larger is the more exact.
    megabytes_per_second, microseconds = float(fields[-3]), float(fields[-2])
    if microseconds > megabytes_per_second:
        return microseconds / 1e6
    return row.size / 1e6 / megabytes_per_second


def _run_netpipe(rig: Rig, row: Row, parameters: Mapping[str, str], count: int) -> float:
    results = rig.testbed.directory / "netpipe.out"
    # NetPIPE makes three trials of this many round trips, and reports the fastest.
    command = ["NPopenmpi", "-l", row.size, "-u", row.size, "-p", 0, "-n", count, "-o", results]
    ranks = [[*side, *command] for side in _sides(rig, row)]
    with mpi_job(rig.testbed, rig.host(row), parameters, ranks) as job:
        output_of(job)
    mebibits_per_second = float(results.read_text().split()[1])
    return 8 * row.size / MIB / mebibits_per_second


def _run_provider(rig: Rig, row: Row, count: int) -> float:
    flags = [*_workload(row.loop, row, count), "--provider=weft"]
    return rig.run_pair(_LIBFABRIC, flags, rig.host(row), WITH_PROVIDER | rig.gateways(row)[0].env)


def _entry(
    name: str, role: Role, run: Callable[..., float], rig: Rig, row: Row, *more: object
) -> Contestant:
    return Contestant(name, role, row, functools.partial(run, rig, row, *more))


def _baseline(name: str, rig: Rig, row: Row, **changes: Any) -> Contestant:
    return _entry(name, "baseline", _run_weft, rig, dataclasses.replace(row, **changes))


def _on_one_core(rig: Rig, row: Row) -> list[Contestant]:
    if row.loop == "calls":
        return [_entry("Weft", "weft", _run_provider, rig, row), _baseline("libweft", rig, row)]
    few = _baseline("Weft with 100", rig, row, depth=100)
    return [_entry("Weft", "weft", _run_weft, rig, row), few]


def _under_one_program(rig: Rig, row: Row, peers: Peers) -> list[Contestant]:
    if row.program == "NetPIPE":
        usual = "tcp" if row.remote else "vader"
        over_usual = {"pml": "ob1", "btl": f"self,{usual}"}
        return [
            _entry("Open MPI weft", "weft", _run_netpipe, rig, row, MPI_OVER_WEFT),
            _entry(f"Open MPI {usual}", "best peer", _run_netpipe, rig, row, over_usual),
        ]
    return [
        _entry(
            f"{name} {provider}",
            "weft" if provider == "weft" else "best peer",
            *(_run_libfabric, rig, row, provider, env | WITH_PROVIDER),
        )
        for provider in ("weft", "tcp" if row.remote else "shm")
        for name, env in peers.libfabric.items()
    ]


def _peers_in(rig: Rig, row: Row, peers: Peers, providers: Sequence[str]) -> list[Contestant]:
    found = [
        _entry(f"{name} tcp" if row.remote else name, "best peer", _run_ucx, rig, row, program)
        for name, program in peers.ucx.items()
    ]
    return found + [
        _entry(f"{name} {provider}", "best peer", _run_libfabric, rig, row, provider, env)
        for name, env in peers.libfabric.items()
        for provider in providers
    ]


def contestants_of(rig: Rig, row: Row, peers: Peers) -> list[Contestant]:
    if row.depth:
        return _on_one_core(rig, row)
    if row.program:
        return _under_one_program(rig, row, peers)
    found = [_entry("Weft", "weft", _run_weft, rig, row)]
    if row.loss_percent:
        return [*found, _baseline("Weft without loss", rig, row, loss_percent=0)]
    if row.sealed:
        return [*found, _baseline("Weft unsealed", rig, row, sealed=False)]
    # The peers' tools make no completion for a short send either.
    if not row.remote and row.size <= _MOST_INJECTED:
        injecting = functools.partial(_run_weft, inject=True)
        found.append(_entry("Weft, injecting", "weft", injecting, rig, row))
    providers = ["tcp", "udp;ofi_rxd"] if row.remote else [] if row.loop == "write" else ["shm"]
    found += _peers_in(rig, row, peers, providers)
    return found + [_entry(f"bare {loop}", "bare", _run_bare, rig, row, loop) for loop in row.bare]


def sweepers_of(rig: Rig, sweep: Sweep, peers: Peers) -> list[Contestant]:
    """At each size: Weft, and the newest of each peer."""
    found = []
    for row in map(sweep.row_at, sweep.sizes):
        found.append(_entry("Weft", "weft", _run_weft, rig, row))
        if row.loop == "stream":
            shared = dataclasses.replace(row, shared=True)
            found.append(_entry("Weft, shared regions", "weft", _run_weft, rig, shared))
        found += _peers_in(rig, row, peers.newest(), ["tcp" if row.remote else "shm"])
    return found


def verify_weft(rig: Rig, row: Row) -> None:
    """Runs the row's kind of traffic untimed, checking every byte and the transport."""
    active, passive = rig.gateways(row)
    start = functools.partial(rig.testbed.exercise, host=rig.host(row))
    name = f"{row.id}-{row.size}-{row.shared}"
    flags = {
        "min_size": row.size,
        "max_size": row.size,
        "shared": row.shared,
        "count": max(3, min(1000, 32 * MIB // row.size)),
        "window": max(2, min(_WINDOW, 32 * MIB // row.size)),
    }
    if row.loop == "write":
        owner = start(passive, "hold", region=name, region_size=row.size)
        owner.expect("ready")
        start(active, "rma", region=name, **flags).result()
        owner.stop()
        return
    modes = ("ping", "pong") if row.loop == "pingpong" else ("send", "receive")
    peer = f"{passive.address}/default/default/{name}" if row.remote else name
    with rig.losing(row.loss_percent):
        listener = start(passive, modes[1], name=name, **flags)
        transport = start(active, modes[0], peer=peer, **flags).result()["transport"]
        listener.result()
    if transport != ("udp" if row.remote else "shm"):
        raise RunError(f"{row.id} went over {transport}")
    if row.remote and active.metrics().value("weft_peer_sealed") != row.sealed:
        raise RunError(f"{row.id} went {'un' if row.sealed else ''}sealed")
