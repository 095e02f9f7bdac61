"""Debian's libfabric and MPI programs, unchanged, over the provider.

Some of them listen on every interface, so all run in a network that has only loopback.
"""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from support import LOCAL, Gateway, Host, free_port, wait_until
from support.libfabric import (
    MPI_OVER_WEFT,
    NEWER_LIBRARIES,
    PROVIDER,
    WITH_PROVIDER,
    listens,
    mpi_job,
)

MPI_FILES = Path(__file__).with_name("mpi")
MIB = 1 << 20


@dataclass
class Cluster:
    host: Host
    gateways: list[Gateway]

    def gateway_of(self, rank):
        return self.gateways[rank % len(self.gateways)]

    def assert_carried(self, size):
        """Every gateway counts `size` bytes each way, on the transport that joins neighbours."""
        transport = "shm" if len(self.gateways) == 1 else "udp"
        for gateway in self.gateways:
            metrics = gateway.metrics()
            for op in ("send", "receive"):
                assert metrics.total("weft_domain_bytes_total", op=op, transport=transport) >= size
            if transport == "udp":
                assert metrics.total("weft_link_bytes_total") >= 2 * size


@pytest.fixture(params=[1, 2], ids=["one_gateway", "two_gateways"])
def cluster(request, testbed, network):
    host = network.namespace()
    return Cluster(host, [testbed.gateway(host=host) for _ in range(request.param)])


@pytest.fixture(params=["1.17", "2"])
def libfabric(request, tool):
    """The environment that selects one version of libfabric, and offers it the provider."""
    env = dict(WITH_PROVIDER)
    if request.param == "2":
        if not (NEWER_LIBRARIES / "libfabric.so.1").exists():
            pytest.skip("conda-forge's libfabric is not installed")
        env["LD_LIBRARY_PATH"] = str(NEWER_LIBRARIES)
    assert f"libfabric: {request.param}." in LOCAL.run(tool("fi_info"), "--version", env=env).stdout
    return env


@pytest.fixture
def mpirun(testbed, cluster, tool):
    """mpirun(ranks, *command) deals the ranks out to the gateways, and returns the output."""
    tool("mpirun")

    def mpirun(count, *command):
        sockets = [cluster.gateway_of(rank).socket for rank in range(count)]
        ranks = [["env", f"WEFT_SOCKET={socket}", *command] for socket in sockets]
        with mpi_job(testbed, cluster.host, MPI_OVER_WEFT, ranks) as job:
            assert job.wait(timeout=300) == 0
        return job.log()

    return mpirun


def test_the_provider_exports_one_symbol(tool):
    symbols = LOCAL.run(tool("nm"), "--dynamic", "--defined-only", "--just-symbols", PROVIDER)
    assert symbols.stdout.split() == ["fi_prov_ini"]


def test_fi_info_lists_each_type_of_endpoint(gateway, libfabric):
    output = LOCAL.run("fi_info", "-p", "weft", env=libfabric | gateway.env).stdout

    assert set(re.findall(r"provider: (\S+)", output)) == {"weft"}
    assert set(re.findall(r"type: (\S+)", output)) == {"FI_EP_RDM", "FI_EP_MSG", "FI_EP_DGRAM"}


def test_fi_info_shows_the_settings(gateway, libfabric):
    output = LOCAL.run("fi_info", "-e", env=libfabric | gateway.env, errors="replace").stdout

    assert {"FI_WEFT_SOCKET", "FI_WEFT_DOMAIN"} <= set(re.findall(r"FI_WEFT_\w+", output))


def test_fi_info_finds_nothing_without_a_gateway_and_logs_why(testbed, libfabric):
    socket = str(testbed.directory / "absent.sock")
    env = libfabric | {"WEFT_SOCKET": socket, "FI_LOG_LEVEL": "warn"}

    result = LOCAL.run("fi_info", "-p", "weft", env=env, check=False)

    assert result.returncode != 0
    assert "fi_getinfo: -61" in result.stderr
    assert socket in result.stderr


@pytest.mark.parametrize("mode", ["msg", "tagged"])
@pytest.mark.parametrize("endpoint", ["rdm", "msg", "dgram"])
def test_fi_pingpong_checks_every_size(testbed, cluster, libfabric, endpoint, mode):
    port, rounds = free_port(), 3
    command = ["fi_pingpong", "-p", "weft", "-c", "-e", endpoint, "-m", mode, "-I", rounds]

    def start(rank, *arguments):
        env = libfabric | cluster.gateway_of(rank).env
        return testbed.spawn([*command, *arguments], env, cluster.host)

    server = start(0, "-B", port)
    wait_until(lambda: not server.running or listens(server, port), "fi_pingpong to listen")
    client = start(1, "-P", port, "127.0.0.1")

    assert (client.wait(), server.wait()) == (0, 0)
    rows = re.findall(r"^(\d+)([km]?) +(\d+) +(\S+)", client.log(), re.MULTILINE)
    assert {row[2:] for row in rows} == {(str(rounds), f"={rounds}")}
    sizes = [int(number) * {"": 1, "k": 1024, "m": MIB}[unit] for number, unit, *_ in rows]
    assert max(sizes) >= (4096 if endpoint == "dgram" else MIB)
    cluster.assert_carried(rounds * sum(sizes))


@pytest.mark.parametrize("flags", [[], ["-a", "-z"], ["-S"]], ids=["plain", "any_source", "ssend"])
def test_netpipe_finds_every_byte_intact(cluster, mpirun, tool, flags):
    rounds = 5

    output = mpirun(2, tool("NPopenmpi"), "-i", "-n", rounds, "-u", 4 * MIB, *flags)

    sizes = [int(size) for size in re.findall(r"(\d+) bytes +\d+ times", output)]
    assert max(sizes) > 2 * MIB
    assert output.count("Integrity check passed") == len(sizes)
    cluster.assert_carried(rounds * sum(sizes))


def test_hpcc_verifies_its_results_on_four_ranks(testbed, cluster, mpirun, tool):
    shutil.copy(MPI_FILES / "hpccinf.txt", testbed.directory)

    mpirun(4, tool("hpcc"))

    report = (testbed.directory / "hpccoutf.txt").read_text()
    summary = dict(re.findall(r"^(\w+)=(\S+)$", report, re.MULTILINE))
    assert (summary["Success"], summary["CommWorldProcs"]) == ("1", "4")
    assert summary["MPIRandomAccess_Errors"] == summary["MPIRandomAccess_LCG_Errors"] == "0"
    assert float(summary["PTRANS_residual"]) == 0
    assert float(summary["MPIFFT_maxErr"]) < 1e-12
    assert "PASSED" in report
    assert "FAILED" not in report
    cluster.assert_carried(10 * MIB)


def test_mpi4py_runs_collectives_probes_and_wildcard_receives(cluster, mpirun, seed):
    pytest.importorskip("mpi4py")

    # With -m mpi4py, a failure in one rank ends the others.
    output = mpirun(4, sys.executable, "-m", "mpi4py", MPI_FILES / "exercise.py", seed)

    assert "all steps passed" in output
    cluster.assert_carried(10 * MIB)
