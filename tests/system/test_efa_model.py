"""The EFA model as other tests use it: preloaded into unmodified programs, here rdma-core's."""

import re

import pytest

from support import wait_until
from support.efa import EfaModel


@pytest.fixture
def efa(testbed, seed):
    return EfaModel(testbed.directory / "efa", seed)


@pytest.mark.parametrize("devices", [0, 1, 4, 32])
def test_a_program_finds_the_devices_of_its_profile(efa, tool, devices):
    instance = efa.instance(devices=devices, other_devices=1, part_id=0xEFA0, cq_events=False)
    listing = instance.host.run(tool("ibv_devinfo")).stdout
    names = [instance.device_name(device) for device in range(devices)]
    assert re.findall(r"hca_id:\s+(\S+)", listing) == ["mlx5_0", *names]
    assert len(re.findall(rf"vendor_part_id:\s+{0xEFA0}\n", listing)) == devices


def test_processes_exchange_datagrams_until_a_rail_fails(testbed, network, efa, tool):
    # The program listens on every address, so it gets a network of its own.
    alone = network.namespace()
    a, b = (efa.instance(alone, ud_loss_ppm=0) for _ in range(2))
    pingpong = (tool("ibv_ud_pingpong"), "--gid-idx=0", "--events", "--size=1000", "--iters=1000")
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
