"""Atomics that a gateway executes count exactly once, whatever happens to it or to the link."""

import json
import signal

import pytest

from support import LOCAL, wait_until
from support.efa_nodes import set_policy

SESSIONS_FILE = "atomics.sessions"


def start_counting(testbed, source, target, **flags):
    """The counter checks every value that it fetches. Its domain keeps it from mapping the word."""
    testbed.exercise(target, "hold", region="word", region_size=8).expect("ready")
    source.ctl("create", "domain", "default/counters")
    region = f"{target.address}/default/default/word"
    return testbed.exercise(source, "count", domain="default/counters", region=region, **flags)


def assert_exact(done):
    assert (done["total"], done["unknown"]) == (done["operations"], 0)


@pytest.fixture(params=["source", "target", "only"])
def restarted(request, testbed, gateway):
    """The gateway to restart, and a counter that is at work through it."""
    target = gateway if request.param == "only" else testbed.gateway()
    counter = start_counting(testbed, gateway, target, window=100)
    counter.expect_progress()
    return gateway if request.param == "source" else target, counter


def test_packet_loss_repeats_none(testbed, network):
    hosts = network.pair()
    for host in hosts:
        host.drop_udp(percent=10)
    source, target = [testbed.gateway(host=host, ip=host.ipv4) for host in hosts]

    done = start_counting(testbed, source, target, count=5000).result()

    assert_exact(done)
    assert done["total"] == 5000
    assert all(host.dropped() > 0 for host in hosts)


@pytest.mark.parametrize("link", ["udp", "efa"])
def test_broken_connections_repeat_none(testbed, efa_nodes, link):
    source, target = [efa_nodes.start(policy=link).gateway for _ in range(2)]
    counter = start_counting(testbed, source, target, window=100)

    for round_number in range(6):
        counter.expect_progress()
        # Any change of policy ends the connection.
        set_policy(target, f"{link},verbs" if round_number % 2 == 0 else link)

    counter.expect_progress()
    assert_exact(counter.stop())
    assert source.metrics().value("weft_peer_connections_total", transport=link) >= 7
    wait_until(lambda: target.metrics().value("weft_atomic_sessions") == 0, "the session to go")


def test_a_rolling_update_fails_none_and_repeats_none(restarted):
    gateway, counter = restarted
    for _ in range(3):
        gateway.restart()
        assert not (gateway.state_dir / SESSIONS_FILE).exists()
        counter.expect_progress()
    assert_exact(counter.stop())


def test_after_a_kill_each_counted_once_or_says_that_it_may_have(request, restarted):
    gateway, counter = restarted
    # What the first process saved must not outlast the second.
    for number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
        gateway.restart(number)
        counter.expect_progress()
    if request.node.callspec.params["restarted"] == "source":
        assert_exact(counter.stop())  # The target still has the session.
        return

    def catch_one_under_way():
        gateway.restart(signal.SIGKILL)
        counter.expect_progress()
        return counter.events("unknown")

    wait_until(catch_one_under_way, "an atomic with an unknown outcome")
    done = counter.stop()
    assert done["operations"] - done["unknown"] <= done["total"] <= done["operations"]


def test_a_damaged_file_only_loses_the_sessions(testbed, gateway, remote):
    counter = start_counting(testbed, gateway, remote)
    counter.expect_progress()
    remote.stop()
    saved = remote.state_dir / SESSIONS_FILE
    saved.write_bytes(saved.read_bytes()[:-1])

    remote.start()

    counter.expect_progress()
    counter.stop()
    assert f"ignoring {saved}, as it is damaged" in remote.log()
    assert not saved.exists()


@pytest.mark.parametrize("transport", ["shm", "udp"])
def test_every_class_of_operation_is_counted(testbed, gateway, tool, transport):
    target = gateway if transport == "shm" else testbed.gateway()
    server = testbed.exercise(target, "serve", name="server", linger=True)
    peer = f"{target.address}/default/default/server"
    testbed.exercise(gateway, "reach", name="client", peer=peer, linger=True).expect("done")
    server.expect("done")

    accesses = ["read", "write", "atomic", "fetch_atomic"]
    for node, name, operations in (
        (gateway, "client", ["send", *accesses]),
        (target, "server", ["receive", *(f"remote_{access}" for access in accesses)]),
    ):
        for metric, value in (("operations", 1), ("bytes", 8)):
            series = node.metrics().select(
                f"weft_endpoint_{metric}_total", endpoint=name, transport=transport
            )
            assert {s.labels["op"]: s.value for s in series} == dict.fromkeys(operations, value)
        request = json.dumps({"parent": "fabrics/default/domains/default"})
        method = "weft.v1.GatewayService/ListEndpointStats"
        reply = LOCAL.run(tool("grpcurl"), "-plaintext", "-d", request, node.address, method)
        listed = json.loads(reply.stdout)["endpoint_stats"]
        (stats,) = [each for each in listed if each["name"].endswith(f"/{name}")]
        assert {traffic["operation"] for traffic in stats["traffic"]} == set(operations)
