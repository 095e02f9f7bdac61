"""Fixtures of the system tests. Each test gets its own gateways, directory and ports."""

import ctypes
import os
import random
import signal

import pytest

from support import Testbed, find_tool, namespaces_unavailable
from support.attach_client import AttachClient
from support.efa import DEBIAN_RDMA_CORE, NEWER_RDMA_CORE
from support.efa_nodes import EfaNodes


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would the programs that tests send it to.
    # A worker may not be on the main thread, which is the only one that signal.signal serves.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        ctypes.CDLL(None).signal(int(signal.SIGINT), None)


@pytest.fixture
def testbed():
    """Starts gateways, clients and other programs, and ends them after the test."""
    with Testbed() as testbed:
        yield testbed


@pytest.fixture
def gateway(testbed):
    return testbed.gateway()


@pytest.fixture
def remote(testbed):
    """A second gateway."""
    return testbed.gateway()


@pytest.fixture
def connect():
    """connect(gateway) speaks the attach protocol by hand. With domain=None it says no Hello."""
    clients = []

    def connect(gateway, domain="default/default", path=None):
        clients.append(AttachClient(path or gateway.socket))
        if domain:
            clients[-1].hello(domain).ok()
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def network(testbed):
    if reason := namespaces_unavailable():
        pytest.skip(reason)
    return testbed.network


@pytest.fixture
def efa_nodes(testbed, seed):
    """efa_nodes.start(devices=4) is a gateway on an instance of the EFA model."""
    return EfaNodes(testbed, seed)


@pytest.fixture(params=[DEBIAN_RDMA_CORE, NEWER_RDMA_CORE], ids=["debian", "newer"])
def rdma_core(request):
    """Runs the test on each installation of libibverbs and libefa."""
    if not request.param.program("ibv_devinfo").exists():
        pytest.skip(f"{request.param.prefix} has no rdma-core")
    return request.param


@pytest.fixture
def tool():
    """tool("grpcurl") is that program's path. Skips the test if it is not installed."""
    return lambda name: find_tool(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture
def seed():
    seed = int(os.environ.get("WEFT_TEST_SEED", random.randrange(2**32)))
    print(f"WEFT_TEST_SEED={seed}")
    return seed


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Shows the programs' logs with a failure. In CI, where all must run, a skip is a failure."""
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI") == "true":
        report.outcome = "failed"
        report.longrepr = f"every test must run when CI=true: {report.longrepr}"
    testbed = item.funcargs.get("testbed")
    if report.failed and testbed:
        report.sections.extend(testbed.logs().items())
