"""Clients that have nothing in common but the directory of their gateway's socket, as pods do."""

import os
import signal

import pytest

from support import BUILD_DIR, LOCAL, WITHOUT_CMA
from support.traffic import EVERY_KIND, start_traffic

NAMESPACES = ("pid", "ipc", "mnt", "net")


@pytest.fixture
def gateway(testbed):
    return testbed.gateway("--socket", testbed.directory / "sockets/weft.sock")


@pytest.fixture
def pod(gateway, tool):
    """pod(user) is a host on which a program is PID 1, and sees no file that another can write."""

    def make(user=None):
        host = LOCAL.within(
            *(WITHOUT_CMA, tool("bwrap"), "--as-pid-1"),
            *("--unshare-pid", "--unshare-ipc", "--unshare-net"),
            *("--ro-bind", "/usr", "/usr", "--symlink", "usr/bin", "/bin"),
            *("--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64"),
            *("--dir", BUILD_DIR, "--ro-bind", BUILD_DIR, BUILD_DIR),
            *("--setenv", "LD_LIBRARY_PATH", BUILD_DIR / "lib"),
            *("--dir", "/run/weft", "--bind", gateway.socket.parent, "/run/weft"),
            *("--unsetenv", "WEFT_SOCKET", "--proc", "/proc"),
        )
        if (probe := host.run("true", check=False)).returncode != 0:
            pytest.skip(f"cannot make namespaces here: {probe.stderr.strip()}")
        if user is None:
            return host
        if os.geteuid() != 0:
            pytest.skip("only root can run programs as other users")
        return host.within("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups")

    return make


@pytest.fixture(params=[(None, None), (61001, 61002)], ids=["one-user", "two-users"])
def pods(request, pod):
    return tuple(pod(user) for user in request.param)


def test_a_pod_is_as_isolated_as_these_tests_assume(gateway, pod):
    host = pod(61001)

    links = [f"/proc/self/ns/{name}" for name in NAMESPACES]
    assert not set(host.run("readlink", *links).stdout.split()) & set(map(os.readlink, links))
    assert host.run("sh", "-c", "echo $$ $(id -u)").stdout == "1 61001\n"
    assert host.run("ls", gateway.state_dir, check=False).returncode != 0
    status = host.run("cat", "/proc/self/status").stdout
    assert "CapEff:\t0000000000000000" in status
    assert "Seccomp:\t2" in status


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_isolated_clients_talk_over_shared_memory(testbed, gateway, pods, seed, kind):
    done = start_traffic(testbed, kind, gateway, gateway, seed, count=300, hosts=pods).result()

    assert done["operations"] == 300
    metrics = gateway.metrics()
    assert metrics.total("weft_domain_bytes_total", transport="shm") >= done["bytes"] > 0
    assert metrics.total("weft_domain_bytes_total", transport="udp") == 0
    assert metrics.total("weft_link_packets_total") == 0


def test_an_isolated_client_reaches_another_node(testbed, gateway, remote, pods, seed):
    traffic = start_traffic(testbed, "large", gateway, remote, seed, 100, hosts=(pods[0], None))

    assert traffic.result()["transport"] == "udp"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_an_isolated_client_finds_a_restarted_gateway(testbed, gateway, remote, pods, seed, number):
    traffic = start_traffic(testbed, "untagged", gateway, remote, seed, hosts=(pods[0], None))
    traffic.active.expect_progress()

    gateway.restart(number)

    traffic.active.expect_progress()
    traffic.stop()
