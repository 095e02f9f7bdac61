"""What a gateway asks of 32 EFA devices, counted by the model."""

import statistics

import pytest

from support import LOCAL, wait_until
from support.efa_nodes import fill_region
from support.traffic import MIB, name_from, start_traffic

DEVICES = 32


def await_open(node):
    """Waits until the default fabric's devices have all that they get before any peer."""
    wait_until(
        lambda: node.gateway.metrics().select("weft_link_receive_buffers", transport="efa"),
        "the devices to open",
    )


@pytest.fixture
def numa_nodes():
    return 1


@pytest.fixture
def p5s(efa_nodes, numa_nodes):
    nodes = [
        efa_nodes.start("--pollers", 4, policy="shm,efa", instance="p5", numa_nodes=numa_nodes)
        for _ in range(2)
    ]
    for node in nodes:
        await_open(node)
    return nodes


def test_the_first_message_to_a_peer_waits_for_four_firmware_commands(testbed, p5s, seed):
    a, b = p5s
    for node in p5s:
        node.efa.allow_commands(4)

    done = start_traffic(testbed, "small", a.gateway, b.gateway, seed, count=1).result()

    assert done["transport"] == "efa"


def test_staging_is_registered_once(testbed, p5s, seed):
    a, b = p5s
    before = [node.efa.counters().registrations for node in p5s]
    traffic = start_traffic(testbed, "large", a.gateway, b.gateway, seed)
    wait_until(lambda: b.efa.counters().rdma_read_bytes > 256 * MIB, "reads")
    warm = [node.efa.counters().registrations for node in p5s]

    wait_until(lambda: b.efa.counters().rdma_read_bytes > 512 * MIB, "more reads")

    assert all(0 < after - cold <= 64 for cold, after in zip(before, warm, strict=True))
    assert [node.efa.counters().registrations for node in p5s] == warm
    traffic.stop()


def test_each_of_32_endpoints_sends_on_a_device_of_its_own(testbed, p5s, seed):
    a, b = p5s
    flags = {"count": 200, "seed": seed, "min_size": 4096, "max_size": 4096, "linger": True}
    programs = []
    for number in range(DEVICES):
        programs.append(testbed.exercise(b.gateway, "receive", name=f"r{number}", **flags))
        programs[-1].expect("ready")
        peer = name_from(a.gateway, b.gateway, f"r{number}")
        programs.append(testbed.exercise(a.gateway, "send", peer=peer, **flags))
        programs[-1].expect("done")

    sent = [a.efa.counters(device).send_bytes for device in range(DEVICES)]
    received = [b.efa.counters(device).recv_bytes for device in range(DEVICES)]
    for shares in (sent, received):
        mean = statistics.mean(shares)
        assert 0.8 * mean <= min(shares) <= max(shares) <= 1.2 * mean
    assert {each.value for each in a.gateway.metrics().select("weft_poller_endpoints")} == {8}


@pytest.mark.parametrize("numa_nodes", [2])
def test_endpoints_stay_near_a_program_that_is_confined(testbed, p5s):
    gateway = p5s[0].gateway
    on_first_node = LOCAL.within("taskset", "--cpu-list", "0")

    for _ in range(4):
        testbed.exercise(gateway, "receive", host=on_first_node).expect("ready")

    served = [each.value for each in gateway.metrics().select("weft_poller_endpoints")]
    assert served == [2, 2, 0, 0]


def test_regions_are_registered_ahead_of_use_once_there_is_a_peer(testbed, p5s, seed):
    a, b = p5s
    fill_region(testbed, a.gateway, "open", 2 * MIB, seed)
    fill_region(testbed, a.gateway, "closed", 2 * MIB, seed, "--fabric-access", "none")
    assert a.gateway.metrics().value("weft_rdma_registered_bytes") == 0

    a.gateway.ctl("ping", b.gateway.address)

    wait_until(
        lambda: a.gateway.metrics().value("weft_rdma_registered_bytes") == 3 * 2 * MIB,
        "both regions to take reads, and one to serve them",
    )
    assert a.efa.counters().remote_read_mrs == DEVICES
