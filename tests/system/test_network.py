"""Two gateways in network namespaces of their own, joined by a link that misbehaves."""

import random

import pytest

from support import wait_until
from support.traffic import KINDS, start_traffic

COUNTS = {
    "small": 20_000,
    "untagged": 1000,
    "large": 150,
    "shared": 150,
    "ping-pong": 200,
    "rma": 100,
}

both_families = pytest.mark.parametrize("family", ["ipv4", "ipv6"])


def start_gateways(testbed, hosts, family):
    return [testbed.gateway(host=host, ip=getattr(host, family)) for host in hosts]


def run_every_kind(testbed, source, target, seed):
    for kind in KINDS:
        done = start_traffic(testbed, kind, source, target, seed, COUNTS[kind]).result()
        assert done["operations"] == COUNTS[kind]


@both_families
def test_traffic_crosses_a_network_in_both_directions(testbed, network, seed, family):
    left, right = start_gateways(testbed, network.pair(), family)

    run_every_kind(testbed, left, right, seed)
    run_every_kind(testbed, right, left, seed)

    for gateway, other in ((left, right), (right, left)):
        metrics = gateway.metrics()
        assert metrics.value("weft_peer_up", peer=other.address, transport="udp") == 1
        assert metrics.value("weft_peer_mtu_bytes", peer=other.address) == 1500
        assert metrics.total("weft_domain_bytes_total", transport="udp") > 0
        assert metrics.total("weft_domain_bytes_total", transport="shm") == 0


@both_families
def test_traffic_survives_five_percent_loss(testbed, network, seed, family):
    hosts = network.pair()
    for host in hosts:
        host.drop_udp(percent=5)
    left, right = start_gateways(testbed, hosts, family)

    run_every_kind(testbed, left, right, seed)

    assert all(host.dropped() > 0 for host in hosts)
    assert left.metrics().value("weft_peer_retransmissions_total", peer=right.address) > 0


def test_a_file_is_copied_whole_under_loss(testbed, network, seed):
    hosts = network.pair()
    for host in hosts:
        host.drop_udp(percent=5)
    left, right = start_gateways(testbed, hosts, "ipv4")
    content = random.Random(seed).randbytes(20_000_003)
    file = testbed.directory / "file"
    file.write_bytes(content)

    left.ctl("put", file, "default/default/file")
    left.ctl("copy", "default/default/file", f"{right.address}/default/default/file")

    assert right.ctl("cat", "default/default/file", text=False).stdout == content
    assert left.metrics().total("weft_peer_retransmissions_total") > 0


@both_families
def test_a_small_interface_mtu_is_respected(testbed, network, seed, family):
    left, right = start_gateways(testbed, network.pair(mtu=1280), family)

    run_every_kind(testbed, left, right, seed)

    assert left.metrics().value("weft_peer_mtu_bytes") <= 1280


@both_families
def test_a_smaller_path_mtu_is_found_when_large_datagrams_vanish(testbed, network, seed, family):
    hosts = network.pair(mtu=9000)
    for host in hosts:
        host.drop("meta l4proto udp meta length > 1400")
    left, right = start_gateways(testbed, hosts, family)

    run_every_kind(testbed, left, right, seed)

    assert hosts[1].dropped() > 0
    assert left.metrics().value("weft_peer_mtu_bytes") <= 1400


def test_a_path_mtu_that_shrinks_under_traffic_is_followed(testbed, network, seed):
    hosts = network.pair(mtu=9000)
    left, right = start_gateways(testbed, hosts, "ipv4")
    traffic = start_traffic(testbed, "large", left, right, seed)
    traffic.active.expect_progress()
    wait_until(lambda: left.metrics().total("weft_peer_mtu_bytes") > 1400, "a large MTU")

    for host in hosts:
        host.drop("meta l4proto udp meta length > 1400")
    traffic.active.expect_progress()

    traffic.stop()
    assert left.metrics().value("weft_peer_mtu_bytes") <= 1400


def test_traffic_resumes_after_an_outage(testbed, network, seed):
    hosts = network.pair()
    left, right = start_gateways(testbed, hosts, "ipv4")
    traffic = start_traffic(testbed, "large", left, right, seed)
    traffic.active.expect_progress()

    hosts[1].drop("meta l4proto udp")
    wait_until(lambda: hosts[1].dropped() >= 3, "the outage to bite")
    hosts[1].stop_dropping()

    traffic.active.expect_progress()
    traffic.stop()
