"""Runs libfabric's and Open MPI's programs, over Weft or over another transport."""

import re
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from .process import BUILD_DIR, CACHE_DIR, Host, Process
from .testbed import Testbed

PROVIDER = BUILD_DIR / "lib/libweft-fi.so"
WITH_PROVIDER = {"FI_PROVIDER_PATH": str(PROVIDER.parent)}
# Holds conda-forge's libfabric 2, which Debian's programs load through LD_LIBRARY_PATH.
NEWER_LIBRARIES = CACHE_DIR / "peers/lib"

# Open MPI's parameters. With these it fails sooner than use another transport.
MPI_OVER_WEFT = {"pml": "cm", "mtl": "ofi", "mtl_ofi_provider_include": "weft", "btl": "self"}


def listens(server: Process, port: int) -> bool:
    """Whether a TCP port is open in the network of a program."""
    sockets = "".join(path.read_text() for path in Path(f"/proc/{server.pid}/net").glob("tcp*"))
    return re.search(rf":{port:04X} 0+:0000 0A ", sockets) is not None


@contextmanager
def ending(launcher: Process) -> Iterator[Process]:
    """Each rank of an MPI job has a process group of its own, so only its launcher can end them."""
    try:
        yield launcher
    finally:
        launcher.send_signal(signal.SIGTERM)
        launcher.wait()


@contextmanager
def mpi_job(
    testbed: Testbed,
    host: Host,
    parameters: Mapping[str, str],
    ranks: Sequence[Sequence[object]],
) -> Iterator[Process]:
    """Starts mpirun with one command for each rank, in the testbed's directory."""
    settings = {"oob_tcp_if_include": "lo", "btl_tcp_if_include": "lo", **parameters}
    command: list[object] = ["mpirun", "--allow-run-as-root", "--oversubscribe"]
    command += ["--bind-to", "none"]
    for name, value in settings.items():
        command += ["--mca", name, value]
    for rank in ranks:
        command += ["-n", 1, "--wdir", testbed.directory, *rank, ":"]
    env = WITH_PROVIDER | {"TMPDIR": str(testbed.directory), "OPENBLAS_NUM_THREADS": "1"}
    with ending(testbed.spawn(command[:-1], env, host)) as job:
        yield job
