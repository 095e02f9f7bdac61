"""Gateways with several pollers, over UDP and within the node."""

import signal

import pytest

from support import wait_until
from support.efa_nodes import check_region, copy_region, fill_region, peer_of, set_policy
from support.traffic import EVERY_KIND, MIB, start_traffic


def by_poller(gateway, metric, **labels):
    return [sample.value for sample in gateway.metrics().select(metric, **labels)]


def start_every_kind(testbed, a, b, seed, count=0):
    return [start_traffic(testbed, kind, a, b, seed, count) for kind in EVERY_KIND]


@pytest.mark.parametrize("pollers", [(4, 4), (3, 1), (2, 5)], ids=str)
def test_every_kind_of_traffic_verifies_between_gateways(testbed, seed, pollers):
    a, b = (testbed.gateway("--pollers", count) for count in pollers)

    for flow in start_every_kind(testbed, a, b, seed, count=50):
        flow.result()

    assert peer_of(a)["state"] == "up"
    assert a.log().count("connected to gateway") == 1


def test_shards_of_one_node_carry_what_may_not_use_shared_memory(testbed, seed):
    gateway = testbed.gateway("--pollers", 4)
    set_policy(gateway, "^shm")

    for flow in start_every_kind(testbed, gateway, gateway, seed, count=50):
        flow.result()

    assert peer_of(gateway) == {}
    assert gateway.metrics().total("weft_link_packets_total") == 0


def test_endpoints_are_spread_over_the_pollers(testbed, connect):
    gateway = testbed.gateway("--pollers", 4)
    client = connect(gateway)

    for _ in range(8):
        client.open()

    assert by_poller(gateway, "weft_poller_endpoints") == [2, 2, 2, 2]


def test_a_copy_uses_every_poller(testbed, seed):
    a, b = (testbed.gateway("--pollers", 4) for _ in range(2))
    fill_region(testbed, a, "r", 256 * MIB, seed)

    copy_region(b, a, b, "r")

    check_region(testbed, b, "r", seed)
    assert b.metrics().total("weft_peer_connections_total") == 4
    assert b.metrics().total("weft_domain_bytes_total", op="write", transport="udp") == 256 * MIB


def test_an_idle_poller_sleeps(testbed, seed):
    a, b = (testbed.gateway("--pollers", 2) for _ in range(2))
    traffic = start_traffic(testbed, "ping-pong", a, b, seed)
    traffic.active.expect_progress()
    idle = by_poller(a, "weft_poller_endpoints").index(0)
    before = by_poller(a, "weft_poller_sleeps_total")[idle]
    packets = a.metrics().total("weft_link_packets_total")

    traffic.active.expect_progress()
    scrapes = 2
    while a.metrics().total("weft_link_packets_total") < packets + 5000:
        scrapes += 1

    # Only the calls of scrapes and health checks wake it.
    assert by_poller(a, "weft_poller_sleeps_total")[idle] - before < 20 * (scrapes + 10)
    traffic.stop()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_traffic_survives_restarts_that_change_the_number(testbed, seed, number):
    a, b = (testbed.gateway("--pollers", 4) for _ in range(2))
    flows = [start_traffic(testbed, kind, a, b, seed) for kind in ("small", "large", "rma")]
    for flow in flows:
        flow.active.expect_progress()

    for gateway, pollers in ((b, 1), (a, 3), (b, 6)):
        gateway.stop(number)
        gateway.flags = ["--pollers", pollers]
        gateway.start()
        for flow in flows:
            flow.active.expect_progress()
        assert len(by_poller(gateway, "weft_poller_endpoints")) == pollers

    for flow in flows:
        flow.stop()


def test_a_second_gateway_cannot_share_the_port(testbed):
    first = testbed.gateway("--pollers", 2)
    second = testbed.gateway("--pollers", 2, start=False)
    second.address = first.address

    with pytest.raises(RuntimeError, match="in use"):
        second.start()
    wait_until(lambda: not second.process.running, "it to end")
