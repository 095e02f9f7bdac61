"""Gateways whose modelled EFA devices are slow to register memory, or will not let go of it."""

import pytest

from support import BIN_DIR, wait_until
from support.efa_nodes import await_registered, check_region, copy_region, fill_region
from support.traffic import MIB, name_from, start_traffic

# More than there are threads for one kind of request.
PROGRAMS = 13


@pytest.fixture
def second_profile():
    return {}


@pytest.fixture
def nodes(efa_nodes, tmp_path, second_profile):
    """Two, connected in the fabrics default and other."""
    a, b = (efa_nodes.start(policy="shm,efa", **profile) for profile in ({}, second_profile))
    (secret := tmp_path / "secret").write_text("a secret")
    for node in (a, b):
        node.gateway.ctl("create", "fabric", "other", "--secret-file", secret)
        node.gateway.ctl("create", "domain", "other/default")
    for fabric in ("default", "other"):
        a.gateway.ctl("ping", b.gateway.address, "--fabric", fabric)
    return a, b


def begin(testbed, gateway, *arguments):
    return testbed.spawn([BIN_DIR / "weftctl", "--gateway", gateway.address, *arguments])


def read_with_staging(testbed, reader, owner, region, seed, domain="default/default"):
    """A program that has read the region into its staging, and keeps its endpoint until told."""
    name = name_from(reader, owner, region, domain)
    return testbed.exercise(
        reader, "read", domain=domain, region=name, seed=seed, max_size=MIB, linger=True
    )


def test_memory_that_a_device_keeps_is_not_reported_as_gone(testbed, nodes, seed):
    source, _ = nodes
    fill_region(testbed, source.gateway, "r", MIB, seed)
    await_registered(source.gateway, 2 * MIB)
    assert source.efa.counters().remote_read_mrs == 1
    source.efa.disturb_commands("refuse-deregistration")

    deletion = begin(testbed, source.gateway, "delete", "region", "default/default/r", "--force")

    wait_until(
        lambda: not deletion.running or source.efa.counters().disturbed_commands >= 4, "retries"
    )
    assert (deletion.running, source.efa.counters().remote_read_mrs) == (True, 1)
    wait_until(lambda: "still open to a device" in source.gateway.log(), "a warning")
    assert source.gateway.metrics().value("weft_rdma_registration_failures_total") > 0

    source.efa.disturb_commands("none")
    assert (deletion.wait(), source.efa.counters().remote_read_mrs) == (0, 0)


def test_endpoints_that_wait_for_a_device_delay_no_attaching(testbed, nodes, connect, seed):
    owner, node = nodes
    fill_region(testbed, owner.gateway, "r", MIB // 4, seed)
    idle = node.efa.counters().mrs
    programs = [
        read_with_staging(testbed, node.gateway, owner.gateway, "r", seed) for _ in range(PROGRAMS)
    ]
    for program in programs:
        program.expect("done")
    wait_until(lambda: node.efa.counters().mrs >= idle + PROGRAMS, "the staging to be registered")
    node.efa.disturb_commands("stall-deregistration")

    for program in programs:
        program.tell("stop")

    wait_until(lambda: node.gateway.metrics().total("weft_domain_endpoints") == 0, "the closing")
    for domain in ("other/default", "default/default"):
        newcomer = connect(node.gateway, domain)
        newcomer.close_endpoint(newcomer.open()).ok()
        assert newcomer.close_endpoint(1).code.name == "NOT_FOUND"
    node.efa.disturb_commands("none")
    wait_until(lambda: node.efa.counters().mrs == idle, "the staging to be deregistered")


def read_in_other_fabric(source, target):
    """Copies a region until it comes by RDMA read."""
    source.gateway.ctl("create", "region", "other/default/r", "--size", MIB)
    before = target.efa.counters().region_read_bytes

    def a_copy_comes_by_reads():
        target.gateway.ctl("copy", f"{source.gateway.address}/other/default/r", "other/default/r")
        return target.efa.counters().region_read_bytes > before

    wait_until(a_copy_comes_by_reads, "the other fabric's memory to be registered")


def test_a_slow_registration_delays_no_copy_no_withdrawal_and_no_other_fabric(testbed, nodes, seed):
    source, target = nodes
    fill_region(testbed, source.gateway, "small", MIB, seed)
    await_registered(source.gateway, 2 * MIB)
    source.efa.disturb_commands("stall-large-registration")
    fill_region(testbed, source.gateway, "large", 16 * MIB, seed)
    wait_until(lambda: source.efa.counters().disturbed_commands > 0, "the registration to begin")

    copy_region(target.gateway, source.gateway, target.gateway, "large")

    assert target.efa.counters().region_read_bytes == 0
    metrics = target.gateway.metrics()
    assert metrics.value("weft_rdma_unregistered_pulls_total") > 0
    assert metrics.value("weft_rdma_read_fallbacks_total") == 0
    check_region(testbed, target.gateway, "large", seed)
    source.gateway.ctl("delete", "region", "default/default/small", "--force")
    assert source.efa.counters().remote_read_mrs == 0
    read_in_other_fabric(source, target)


# The buffers of each fabric's link take one registration, which leaves one for bulk.
@pytest.mark.parametrize("second_profile", [{"max_mr": 3}], ids=["one to spare"])
def test_a_fabric_cannot_keep_the_last_of_what_a_device_can_lock(testbed, nodes, seed):
    source, target = nodes
    traffic = start_traffic(testbed, "large", source.gateway, target.gateway, seed)
    wait_until(lambda: target.efa.counters().rdma_read_bytes > 0, "the first fabric to read")
    assert target.efa.counters().mrs == 3

    read_in_other_fabric(source, target)

    traffic.stop()
