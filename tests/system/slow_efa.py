"""A large copy on each kind of modelled instance, while a device fails."""

import pytest

from support import BIN_DIR, wait_until
from support.efa import INSTANCE_DEVICES
from support.efa_nodes import check_region, fill_region
from support.traffic import MIB


@pytest.mark.parametrize("pollers", [1, 4])
@pytest.mark.parametrize("instance", INSTANCE_DEVICES)
def test_a_gigabyte_arrives_while_a_rail_fails(
    testbed, efa_nodes, rdma_core, seed, instance, pollers
):
    source, target = (
        efa_nodes.start(
            "--pollers", pollers, policy="shm,efa", instance=instance, rdma_core=rdma_core
        )
        for _ in range(2)
    )
    size = 1024 * MIB
    devices = INSTANCE_DEVICES[instance]
    fill_region(testbed, source.gateway, "r", size, seed)
    source.efa.fail(device=devices - 1, after_bytes=size // devices // 8)
    region = "default/default/r"
    ends = (f"{source.gateway.address}/{region}", region)

    copy = testbed.spawn([BIN_DIR / "weftctl", "--gateway", target.gateway.address, "copy", *ends])
    wait_until(lambda: target.efa.counters().errors + source.efa.counters().errors, "the failure")
    if devices == 1:
        source.efa.restore()

    assert copy.wait(300) == 0
    check_region(testbed, target.gateway, "r", seed)
    assert (target.efa.counters().region_read_bytes > size / 2) == (instance != "c5n")
