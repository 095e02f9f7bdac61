"""The EFA model as other tests use it: under the real libraries, and other people's programs."""

import re

import pytest

from support import free_port, wait_until
from support.efa import DEBIAN_RDMA_CORE, INSTANCE_DEVICES, EfaModel
from support.libfabric import listens


@pytest.fixture
def efa(testbed, seed):
    return EfaModel(testbed.directory / "efa", seed)


@pytest.mark.parametrize("name", INSTANCE_DEVICES)
def test_a_program_finds_the_devices_of_its_instance(efa, rdma_core, name):
    instance = efa.instance(instance=name, other_devices=1, rdma_core=rdma_core)
    listing = instance.host.run(rdma_core.program("ibv_devinfo"), "--verbose").stdout
    names = [instance.device_name(device) for device in range(INSTANCE_DEVICES[name])]
    assert sorted(re.findall(r"hca_id:\s+(\S+)", listing)) == sorted(["rxe0", *names])
    assert len(re.findall(r"vendor_id:\s+0x1d0f\n", listing)) == len(names)
    assert len(set(re.findall(r"GID\[ *0\]:\s+(fe80:\S+)", listing))) == len(names)


@pytest.mark.parametrize("name", INSTANCE_DEVICES)
def test_libfabrics_own_provider_passes_its_data_check(
    testbed, network, efa, tool, rdma_core, name
):
    # The program listens on every address, so it gets a network of its own.
    alone = network.namespace()
    a, b = (
        efa.instance(
            alone, instance=name, rdma_core=rdma_core, forgets_senders=False, checks_cq_room=False
        )
        for _ in range(2)
    )
    port = free_port()
    pingpong = (tool("fi_pingpong"), "-p", "efa", "-e", "rdm", "-c", "-I", 5)
    env = {
        "LD_LIBRARY_PATH": str(rdma_core.prefix / "lib"),
        "FI_EFA_ENABLE_SHM_TRANSFER": "0",
        "FI_EFA_USE_DEVICE_RDMA": str(int(name != "c5n")),
    }
    server = testbed.spawn((*pingpong, "-S", "all", "-B", port), env, a.host)
    wait_until(lambda: listens(server, port), "the server to listen")
    client = testbed.spawn((*pingpong, "-S", "all", "-P", port, "127.0.0.1"), env, b.host)

    assert (client.wait(), server.wait()) == (0, 0)
    assert a.counters().recv_bytes > 0
    # libfabric 2 gives this program its fabric efa-direct, whose messages are single packets.
    reads = name != "c5n" and rdma_core == DEBIAN_RDMA_CORE
    assert (a.counters().rdma_read_bytes > 0) == reads


def test_processes_exchange_datagrams_until_a_rail_fails(testbed, network, efa, tool):
    alone = network.namespace()
    a, b = (efa.instance(alone, ud_loss_ppm=0) for _ in range(2))
    pingpong = (tool("ibv_ud_pingpong"), "--gid-idx=0", "--size=1000", "--iters=1000")
    b.fail(after_bytes=200_000)
    server = testbed.spawn(pingpong, host=a.host)
    wait_until(lambda: alone.run("ss", "-Hltn").stdout, "the server to listen")
    testbed.spawn((*pingpong, "127.0.0.1"), host=b.host)

    wait_until(lambda: b.counters().send_wrs == 101, "a send after the failure")
    assert a.counters().recv_bytes == b.counters().recv_bytes == 100_000
    received = a.hw_counters() / "recv_bytes"
    wait_until(lambda: received.read_text() == "100000\n", "the counter's file to follow")

    assert (a.counters().pds, a.counters().qps, a.counters().ahs) == (1, 1, 1)
    assert b.kill_qps() == 1
    server.kill()
    assert a.counters().qps == 0
