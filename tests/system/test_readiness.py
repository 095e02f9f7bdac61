"""The probes, the log and the node's report tell the truth, whatever has gone wrong."""

import contextlib
import ctypes
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pytest

from support import LOCAL, Pki, wait_until
from support.attach_client import Code
from support.process import clean_environment

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000


def await_fault(gateway, check):
    """The fault's text, once the readiness probe gives it."""

    def fault():
        status, body = gateway.http_get("/readyz")
        lines = [line for line in body.splitlines() if line.startswith(f"{check}: ")]
        return lines[0] if status == 503 and lines else None

    return wait_until(fault, f"the check of {check} to fail")


def failed_checks(gateway):
    result = gateway.ctl("doctor", "-o", "json", check=False)
    assert result.returncode == 7, result.stdout + result.stderr
    checks = json.loads(result.stdout)["checks"]
    return {check["subject"] for check in checks if check["result"] == "failed"}


@contextlib.contextmanager
def frozen_thread(gateway, name):
    """Stops one thread of the gateway, as a deadlock would."""
    tasks = Path(f"/proc/{gateway.process.pid}/task").iterdir()
    (thread,) = (int(task.name) for task in tasks if (task / "comm").read_text() == f"{name}\n")
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    for request in (PTRACE_SEIZE, PTRACE_INTERRUPT):
        assert ptrace(request, thread, None, None) == 0, os.strerror(ctypes.get_errno())
    os.waitpid(thread, WAIT_FOR_THREADS)
    try:
        yield
    finally:
        ptrace(PTRACE_DETACH, thread, None, None)


def test_a_log_that_nobody_reads_costs_lines_and_nothing_else(testbed, connect):
    gateway = testbed.gateway("--log-level", "debug", start=False)
    weftd = subprocess.Popen(gateway.command(), stderr=subprocess.PIPE, env=clean_environment())
    try:
        fcntl.fcntl(weftd.stderr, fcntl.F_SETPIPE_SZ, 4096)
        wait_until(lambda: gateway.http_get("/readyz")[0] == 200, "the gateway")

        def dropped_after_more_attachments():
            for _ in range(500):
                connect(gateway).close()
            return gateway.metrics().value("weft_log_dropped_lines_total")

        wait_until(dropped_after_more_attachments, "lines to be dropped")
        gateway.ctl("create", "domain", "default/audited")
        assert gateway.http_get("/readyz")[0] == 200

        assert any(b"lines were dropped" in line for line in weftd.stderr)
        for _ in range(200):
            connect(gateway).close()
        weftd.terminate()
        assert weftd.wait(60) == 0
    finally:
        weftd.kill()
        weftd.communicate()


def test_a_poller_that_hangs_fails_both_probes(gateway):
    with frozen_thread(gateway, "weft-poller"):
        assert "has not answered" in await_fault(gateway, "dataplane")
        assert gateway.http_get("/healthz")[0] == 503
        assert failed_checks(gateway) == {"dataplane"}
    gateway.await_ready()
    assert gateway.http_get("/healthz")[0] == 200


@pytest.mark.parametrize(("thread", "check"), [("weft-attach", "attach"), ("weft-accept", "grpc")])
def test_a_listener_that_accepts_nobody_is_not_ready(gateway, thread, check):
    with frozen_thread(gateway, thread):
        assert "takes no new connection" in await_fault(gateway, check)
        assert gateway.metrics().value("weft_health_check_failing", check=check) == 1
    gateway.await_ready()


def test_a_socket_that_was_removed_asks_for_a_restart(gateway):
    gateway.socket.unlink()
    assert str(gateway.socket) in await_fault(gateway, "sockets")
    assert gateway.http_get("/healthz")[0] == 503
    assert "sockets" in failed_checks(gateway)


@pytest.mark.parametrize("name", ["resources.db", "attachments", "regions"])
def test_state_that_was_moved_or_replaced_is_noticed(gateway, name):
    path, away = gateway.state_dir / name, gateway.state_dir.with_name("away")
    path.rename(away)
    (shutil.copytree if away.is_dir() else shutil.copy)(away, path)
    assert str(path) in await_fault(gateway, "files")
    assert gateway.http_get("/healthz")[0] == 200, "a restart would make it worse"
    assert any(str(path) in fault for fault in gateway.ctl_json("get", "node")["faults"])
    away.replace(path)
    gateway.await_ready()


def test_an_expired_certificate_is_not_ready(testbed, tool):
    past = LOCAL.within(tool("faketime"), "-f", "-30d")
    gateway = testbed.secure_gateway(
        pki=Pki(testbed.directory / "old", "--days", 1, host=past), start=False
    )
    gateway.launch()
    assert "has expired" in await_fault(gateway, "certificate")


def test_idle_connections_keep_no_probe_out(gateway):
    host, port = gateway.metrics_address.split(":")
    with contextlib.ExitStack() as stack:
        idle = [stack.enter_context(socket.create_connection((host, port))) for _ in range(100)]
        assert gateway.http_get("/healthz")[0] == 200
        idle[-1].sendall(b"GET /healthz HTTP/1.0\r\n\r\n")
        assert b" 200 " in idle[-1].recv(100)


def test_a_node_that_loses_its_address_is_not_ready(testbed, network):
    node, _ = network.pair()
    flags = ("--insecure", "--advertise", node.ipv4)
    gateway = testbed.gateway(*flags, host=node, ip="0.0.0.0")
    gateway.address = f"127.0.0.1:{gateway.port}"
    node.run("ip", "address", "delete", f"{node.ipv4}/24", "dev", "eth0")
    assert f"no longer has the advertised address {node.ipv4}" in await_fault(gateway, "address")
    assert failed_checks(gateway) == {"address"}
    node.run("ip", "address", "add", f"{node.ipv4}/24", "dev", "eth0")
    gateway.await_ready()


@pytest.fixture
def node_with_docker(network):
    """Its first interface is a bridge whose address every node has."""
    node, other = network.namespace(), network.namespace()
    node.run("ip", "link", "add", "docker0", "up", "type", "veth", "peer", "container")
    node.run("ip", "link", "set", "container", "up")
    node.run("ip", "address", "add", "172.17.0.1/16", "dev", "docker0")
    network.connect(node, other)
    return node


@pytest.mark.parametrize("hint", ["route", "allow-peer"])
def test_the_default_address_is_the_one_that_leads_to_peers(testbed, node_with_docker, hint):
    node = node_with_docker
    if hint == "route":
        node.run("ip", "route", "add", "default", "via", "192.0.2.2")
    flags = ("--allow-peer", "192.0.2.0/24") if hint == "allow-peer" else ()
    gateway = testbed.gateway(*flags, host=node, ip="0.0.0.0")
    gateway.address = f"127.0.0.1:{gateway.port}"
    assert gateway.ctl_json("get", "node")["advertised_address"] == f"{node.ipv4}:{gateway.port}"


def test_an_address_is_never_guessed(testbed, node_with_docker):
    gateway = testbed.gateway(host=node_with_docker, ip="0.0.0.0", start=False)
    gateway.launch()
    assert gateway.process.wait() == 1
    assert all(word in gateway.log() for word in ("--advertise", "docker0", node_with_docker.ipv4))
    assert not gateway.state_dir.exists()


def test_a_name_that_maps_to_loopback_is_not_advertised(testbed, network):
    hosts = testbed.directory / "hosts"
    hosts.write_text("127.0.1.1 node-1\n")
    script = 'mount --bind "$0" /etc/hosts && exec "$@"'
    node = network.namespace().within("unshare", "--mount", "sh", "-c", script, hosts)
    gateway = testbed.gateway("--advertise", "node-1", host=node, ip="0.0.0.0", start=False)
    gateway.launch()
    assert gateway.process.wait() == 2
    assert "maps to 127.0.1.1" in gateway.log()


def test_a_gateway_does_not_take_anothers_endpoint_for_a_dead_one(testbed, network, connect):
    here, there = (
        testbed.gateway("--advertise", "127.0.0.1:7470", host=network.namespace()) for _ in "ab"
    )
    asker, other = connect(here), connect(there)
    refusal = asker.introduce(asker.open("a"), other.open("b"))
    assert refusal.code == Code.PEER_UNREACHABLE
    assert "another gateway" in refusal.text and "--advertise" in refusal.text


def test_a_dead_peer_is_listed_as_silent(gateway, remote):
    gateway.ctl("ping", remote.address, "--count", 1)
    (peer,) = gateway.ctl_json("list", "peers")
    assert peer["state"] == "up" and "problem" not in peer
    remote.kill()
    wait_until(lambda: " silent " in gateway.ctl("list", "peers").stdout, "the peer to be silent")
    (peer,) = gateway.ctl_json("list", "peers")
    assert "nothing has passed" in peer["problem"]


def test_gateways_show_whether_their_secrets_agree(testbed):
    secrets = ["the first secret", "the first secret", "the second secret"]
    shown = []
    for secret in secrets:
        gateway, file = testbed.gateway(), testbed.directory / "secret"
        file.write_text(secret)
        gateway.ctl("create", "fabric", "ml", "--secret-file", file)
        shown.append(gateway.ctl_json("get", "node")["secret_fingerprints"]["ml"])
        assert f"ml={shown[-1]}" in gateway.ctl("get", "node").stdout
        assert secret not in gateway.ctl("describe", "node").stdout
    assert shown[0] == shown[1] != shown[2]


def test_a_successor_waits_for_a_gateway_that_is_stopping(testbed, gateway):
    with frozen_thread(gateway, "weft-poller"):
        gateway.process.send_signal(signal.SIGTERM)
        successor = testbed.spawn(gateway.command())
        wait_until(lambda: "waiting for the gateway" in successor.log(), "the successor to wait")
    assert gateway.process.wait() == 0
    wait_until(lambda: "info ready" in successor.log() or not successor.running, "the successor")
    assert gateway.http_get("/readyz")[0] == 200
