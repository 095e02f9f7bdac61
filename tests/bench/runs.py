"""One run of each contestant's program: from a count of operations to the seconds of one."""

import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from support import BUILD_DIR, Host, Process, free_port, wait_until
from support.libfabric import WITH_PROVIDER, ending, listens, mpi_job

from .peers import MPICH
from .rig import BARE, LIBWEFT, TCP, Rig, RunError, flags_of, output_of
from .rows import MIB, Row

WINDOW = 32  # As in message_loops.h.
_LIBFABRIC = BUILD_DIR / "tests/weft-bench-libfabric"
_LISTS = BUILD_DIR / "tests/weft-bench-lists"
_MPI_LOOPS = Path(__file__).with_name("mpi_loops.py")
_HEAD_START_SECONDS = 0.02
# By default a recent UCX hooks mmap by patching its code, and takes 0.4 s of each start for that.
_QUICK_UCX = {"UCX_MEM_MMAP_HOOK_MODE": "reloc"}


def _warm_up(row: Row, count: int) -> int:
    # With delay, a window takes many round trips to open.
    return max(1, count // 2) if row.path.round_trip_ms else max(2, count // 10)


def _workload(loop: str, row: Row, count: int) -> list[str]:
    if row.loop == "tail":  # It ends by the clock, and its count is of microseconds.
        return flags_of(loop=loop, size=row.size, seconds=count / 1e6)
    warm_up = _warm_up(row, count)
    return flags_of(loop=loop, size=row.size, count=count, warm_up=warm_up, depth=row.depth)


def _libfabric_host(rig: Rig, row: Row) -> Host:
    """Debian's libfabric spends 0.2 s of its start in reading /proc/kallsyms, for a device."""
    if rig.no_namespace_reason:
        return rig.host(row)
    hide = 'mount --bind /dev/null /proc/kallsyms 2>/dev/null; exec "$@"'
    return rig.host(row).within("unshare", "--mount", "sh", "-c", hide, "sh")


def weft(rig: Rig, row: Row, count: int, inject: bool = False) -> float:
    active, passive = rig.gateways(row)
    flags = _workload(row.loop, row, count)
    flags += flags_of(active_socket=active.socket, passive_socket=passive.socket)
    if row.remote and row.loop in ("read", "write"):
        flags += flags_of(passive_gateway=passive.address, page_size=row.page_size, grant=row.grant)
        return rig.run_pair(_LISTS, flags, rig.host(row))
    wait = row.remote and not row.polls
    flags += flags_of(shared=row.shared, wait=wait, scattered=row.scattered, inject=inject)
    return rig.run_pair(LIBWEFT, flags, rig.host(row))


def bare(rig: Rig, row: Row, loop: str, count: int) -> float:
    flags = [*_workload(loop, row, count), *rig.socket_flags(row.path)]
    return rig.run_pair(BARE, flags, rig.host(row))


def tcp(rig: Rig, row: Row, count: int) -> float:
    flags = [*_workload(row.loop, row, count), *rig.socket_flags(row.path)]
    return rig.run_pair(TCP, flags, rig.host(row))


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
    host: Host,
) -> list[str]:
    """Runs a peer's own tool as server and client. Returns the fields of the client's last line."""
    port = free_port()
    active, passive = (host.within(*side) for side in _sides(rig, row))
    server = rig.testbed.spawn([*command, port_flags[0], port], env, passive)

    def run_client() -> list[str]:
        client = rig.testbed.spawn([*command, port_flags[1], port, "127.0.0.1"], env, active)
        return output_of(client).splitlines()

    try:
        # Some of the peers' libraries are slow to load, so both sides load them at once.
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


def ucx(rig: Rig, row: Row, program: Path, count: int) -> float:
    test = {"pingpong": "tag_lat", "stream": "tag_bw", "write": "ucp_put_bw"}[row.loop]
    command = [program, "-t", test, "-s", row.size, "-n", count, "-w", _warm_up(row, count), "-f"]
    if row.loop != "pingpong":
        command += ["-O", WINDOW]
    if row.remote:
        env = {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
    else:
        env = {"UCX_TLS": "sm,self" if row.cma else "posix,self"}
    # Debian's UCX hangs with that setting.
    if not program.is_relative_to("/usr"):
        env |= _QUICK_UCX
    fields = _run_tool(rig, row, command, ("-p", "-p"), env, rig.host(row))
    # The overall time and the overall rate say the same. The larger has more digits.
    microseconds, per_second = float(fields[3]), float(fields[-1])
    return microseconds / 1e6 if microseconds * 1e3 > per_second else 1 / per_second


def libfabric(rig: Rig, row: Row, provider: str, env: dict[str, str], count: int) -> float:
    env = env if row.cma else env | {"FI_SHM_DISABLE_CMA": "1"}
    host = _libfabric_host(rig, row)
    if row.loop == "stream":
        flags = [*_workload("stream", row, count), f"--provider={provider}"]
        flags += ["--fabric_domain=lo"] if row.remote else []
        return rig.run_pair(_LIBFABRIC, flags, host, env)
    command = ["fi_pingpong", "-p", provider, "-e", "rdm", "-m", "tagged", "-S", row.size]
    command += ["-I", count, *(["-d", "lo"] if row.remote and provider != "weft" else [])]
    fields = _run_tool(rig, row, command, ("-B", "-P"), env, host)
    # Both have two decimals, so again the larger is the more exact.
    megabytes_per_second, microseconds = float(fields[-3]), float(fields[-2])
    if microseconds > megabytes_per_second:
        return microseconds / 1e6
    return row.size / 1e6 / megabytes_per_second


def netpipe(rig: Rig, row: Row, parameters: Mapping[str, str], count: int) -> float:
    results = rig.testbed.directory / "netpipe.out"
    # NetPIPE makes three trials of this many round trips, and reports the fastest.
    command = ["NPopenmpi", "-l", row.size, "-u", row.size, "-p", 0, "-n", count, "-o", results]
    ranks = [[*side, *command] for side in _sides(rig, row)]
    with mpi_job(rig.testbed, _libfabric_host(rig, row), parameters, ranks) as job:
        output_of(job)
    mebibits_per_second = float(results.read_text().split()[1])
    return 8 * row.size / MIB / mebibits_per_second


def through_provider(rig: Rig, row: Row, count: int) -> float:
    flags = [*_workload(row.loop, row, count), "--provider=weft"]
    env = WITH_PROVIDER | rig.gateways(row)[0].env
    return rig.run_pair(_LIBFABRIC, flags, _libfabric_host(rig, row), env)


def mpich(rig: Rig, row: Row, provider: str, count: int) -> float:
    command: list[object] = [MPICH / "bin/mpiexec", "-launcher", "fork", "-hosts", "127.0.0.1"]
    for side in _sides(rig, row):
        # The script's folder has modules whose names would hide Python's own.
        rank = [MPICH / "bin/python", "-P", _MPI_LOOPS, row.loop, row.size, count]
        command += ["-n", 1, *side, *rank, ":"]
    # Without NOLOCAL, ranks of one host would talk through MPICH's shared memory.
    env = {"MPIR_CVAR_CH4_NETMOD": "ofi", "MPIR_CVAR_NOLOCAL": "1", "FI_PROVIDER": provider}
    env |= WITH_PROVIDER | {"FI_TCP_IFACE": "lo", "TMPDIR": str(rig.testbed.directory)}
    with ending(rig.testbed.spawn(command[:-1], env | _QUICK_UCX, rig.host(row))) as job:
        return float(output_of(job).split()[-1])
