"""Unmodified gateways on the software model of EFA: traffic, rails and failures."""

import re
import signal

import pytest

from support import ROOT, wait_until
from support.efa import EfaModel, with_memlock
from support.efa_nodes import (
    await_registered,
    check_region,
    copy_region,
    fill_region,
    peer_of,
    set_policy,
)
from support.traffic import KINDS, MIB, name_from, start_traffic

STRICT = "shm,efa"


def pair(nodes, **profile):
    return [nodes.start(policy=STRICT, **profile) for _ in range(2)]


def copy_and_check(testbed, source, target, size, seed, name="r", registered=False):
    """With `registered`, the copy begins once it need not take to sends."""
    fill_region(testbed, source.gateway, name, size, seed)
    if registered:
        target.gateway.ctl("create", "region", f"default/default/{name}", "--size", size)
        target.gateway.ctl("ping", source.gateway.address)
        for node in (source, target):
            await_registered(node.gateway, 2 * size)
    transfer = copy_region(target.gateway, source.gateway, target.gateway, name)
    assert transfer["transport"] == "efa"
    check_region(testbed, target.gateway, name, seed)


def test_a_gigabyte_moves_by_rdma_read_while_a_rail_fails(testbed, efa_nodes, seed):
    source, target = pair(efa_nodes, devices=4, reorder_us=500)
    size = 1024 * MIB
    source.efa.fail(device=2, after_bytes=size // 8)

    copy_and_check(testbed, source, target, size, seed, registered=True)

    moved = target.efa.counters()
    assert moved.region_read_bytes >= 0.99 * size
    assert source.efa.counters().send_bytes <= 0.01 * size
    assert moved.errors > 0
    served = [source.efa.counters(device).rdma_read_resp_bytes for device in range(4)]
    assert 0 < served[2] < min(served[0], served[1], served[3])
    metrics = target.gateway.metrics()
    assert metrics.total("weft_domain_bytes_total", op="write", transport="efa") == size
    assert metrics.total("weft_rail_read_bytes_total") >= size
    assert "avoid a path" in target.gateway.log()
    documented = set(
        re.findall(r"`(weft_rail_\w+)`", (ROOT / "docs/reference/metrics.md").read_text())
    )
    assert documented == {name for name in metrics.names() if name.startswith("weft_rail_")}


@pytest.mark.parametrize("rdma", ["read", "none"])
@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_traffic_verifies(testbed, efa_nodes, seed, kind, rdma):
    a, b = pair(efa_nodes, rdma=rdma)

    count = 2000 if kind == "small" else 200
    start_traffic(testbed, kind, a.gateway, b.gateway, seed, count).result()

    metrics = a.gateway.metrics()
    assert metrics.total("weft_domain_operations_total", transport="efa") >= count
    assert metrics.total("weft_peer_retransmissions_total") == 0
    assert metrics.total("weft_peer_connections_total") == 1
    assert metrics.total("weft_link_packets_total", transport="efa", direction="sent") > 0
    assert metrics.value("weft_peer_rdma_read") == (rdma == "read")
    if kind in ("large", "shared", "rma"):
        assert (b.efa.counters().rdma_read_bytes > 0) == (rdma == "read")
    if kind == "shared" and rdma == "read":
        assert b.efa.counters().region_read_bytes > 0


@pytest.mark.parametrize(
    ("sources", "targets", "pollers"),
    [(1, 1, 1), (4, 4, 1), (4, 4, 3), (32, 32, 2), (1, 4, 1), (4, 1, 1), (4, 32, 1)],
)
def test_a_copy_is_spread_over_the_rails_of_both_ends(
    testbed, efa_nodes, seed, sources, targets, pollers
):
    source = efa_nodes.start(devices=sources)
    target = efa_nodes.start("--pollers", pollers, devices=targets)
    size = 128 * MIB

    copy_and_check(testbed, source, target, size, seed, registered=True)

    served = [source.efa.counters(device).rdma_read_resp_bytes for device in range(sources)]
    read = [target.efa.counters(device).region_read_bytes for device in range(targets)]
    assert sum(read) == size
    for shares in (served, read):
        assert min(shares) >= size / len(shares) / 4


@pytest.mark.parametrize(
    "other", [{"rdma": "none"}, {"part_id": 0xEFA0}], ids=["no read", "first generation"]
)
def test_a_pair_that_cannot_read_uses_sends(testbed, efa_nodes, seed, other):
    source, target = efa_nodes.start(**other), efa_nodes.start()

    copy_and_check(testbed, source, target, 16 * MIB, seed)

    assert target.efa.counters().rdma_read_wrs == 0
    assert not peer_of(target.gateway).get("rdma_read")
    assert "comes by sends" in target.gateway.log()


def test_reads_span_registrations_that_the_device_splits(testbed, efa_nodes, seed):
    source = efa_nodes.start(max_mr_size=3 * MIB, max_rdma_size=MIB // 4)
    target = efa_nodes.start(max_mr_size=5 * MIB)
    size = 70 * MIB + 12345

    copy_and_check(testbed, source, target, size, seed, registered=True)

    assert target.efa.counters().region_read_bytes >= 0.99 * size


@pytest.mark.parametrize("short", ["source", "target"])
def test_a_copy_beyond_the_memlock_limit_uses_sends_and_says_so(testbed, efa_nodes, seed, short):
    limited, other = efa_nodes.start(memlock=4 * MIB), efa_nodes.start()
    source, target = (limited, other) if short == "source" else (other, limited)

    copy_and_check(testbed, source, target, 6 * MIB, seed)

    def a_copy_meets_the_refusal():
        copy_region(target.gateway, source.gateway, target.gateway, "r")
        return target.gateway.metrics().value("weft_rdma_read_fallbacks_total") > 0

    wait_until(a_copy_meets_the_refusal, "a copy after the registration has failed")
    wait_until(lambda: re.search(r"bulk goes by sends.*memlock", limited.gateway.log()), "a line")
    assert limited.gateway.metrics().value("weft_rdma_registration_failures_total") > 0


def test_a_region_beyond_the_memlock_limit_is_refused_at_creation(testbed):
    model = EfaModel(testbed.directory / "efa", seed=1)
    instance = model.instance(with_memlock(8 * MIB), memlock="rlimit", devices=2)
    gateway = testbed.gateway(host=instance.host)
    create = ("create", "region", "default/default/r", "--size", "5MiB")

    refusal = gateway.ctl(*create, check=False)

    assert refusal.returncode != 0
    assert re.search(r"RLIMIT_MEMLOCK.* 4MiB .*LimitMEMLOCK=infinity", refusal.stderr)
    gateway.ctl("create", "region", "default/default/fits", "--size", "4MiB")
    set_policy(gateway, "shm,udp")
    gateway.ctl(*create)


def busy(testbed, a, b, seed):
    flows = [start_traffic(testbed, kind, a, b, seed) for kind in ("small", "large", "rma")]
    flows.append(start_traffic(testbed, "shared", b, a, seed))
    expect_progress(flows)
    return flows


def expect_progress(flows):
    for flow in flows:
        flow.active.expect_progress()


def test_traffic_survives_failed_queue_pairs(testbed, efa_nodes, seed):
    a, b = pair(efa_nodes, devices=2)
    flows = busy(testbed, a.gateway, b.gateway, seed)

    for node in (a, b):
        assert node.efa.kill_qps() > 0
        expect_progress(flows)
        assert node.gateway.metrics().total("weft_rail_rebuilds_total") > 0

    before = b.efa.counters().rdma_read_bytes
    wait_until(lambda: b.efa.counters().rdma_read_bytes > before, "reads to go on")
    for flow in flows:
        flow.stop()


@pytest.mark.parametrize("error", [1, 2, 7, 8, 9, 10, 13, 14, 15, 99])
def test_traffic_survives_every_kind_of_error(testbed, efa_nodes, seed, error):
    a, b = pair(efa_nodes, devices=2)
    flows = busy(testbed, a.gateway, b.gateway, seed)

    b.efa.inject_error(error, 3, "rdma" if error in (7, 14) else "all")

    wait_until(lambda: b.efa.counters().errors >= 3, "the errors to happen")
    expect_progress(flows)
    for flow in flows:
        flow.stop()


def test_messages_move_to_another_device_when_theirs_fails(testbed, efa_nodes, seed):
    a, b = pair(efa_nodes, devices=4)
    flows = busy(testbed, a.gateway, b.gateway, seed)

    b.efa.fail(max(range(4), key=lambda device: b.efa.counters(device).recv_wrs))

    expect_progress(flows)
    for flow in flows:
        flow.stop()
    assert a.gateway.metrics().total("weft_peer_connections_total") > 1


@pytest.mark.parametrize("stale_qkey", ["error", "drop"])
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_traffic_survives_gateway_restarts(testbed, efa_nodes, seed, number, stale_qkey):
    a, b = pair(efa_nodes, devices=2, stale_qkey=stale_qkey)
    flows = busy(testbed, a.gateway, b.gateway, seed)

    for node in (b, a):
        status = node.gateway.stop(number)
        assert status == (0 if number == signal.SIGTERM else -number)
        node.gateway.start()
        expect_progress(flows)

    for flow in flows:
        flow.stop()
    if number == signal.SIGTERM:
        assert "it is restarting" in a.gateway.log()


def test_each_fabric_opens_its_own_protection_domain_when_it_is_made(efa_nodes, tmp_path):
    node = efa_nodes.start()
    (secret := tmp_path / "secret").write_text("a secret")

    def holds(fabrics):
        counters = node.efa.counters()
        return (counters.pds, counters.qps) == (fabrics, 2 * fabrics)

    wait_until(lambda: holds(1), "the default fabric's device to open")
    node.gateway.ctl("create", "fabric", "other", "--secret-file", secret)
    wait_until(lambda: holds(2), "the other fabric's device to open")
    node.gateway.ctl("delete", "fabric", "other")
    wait_until(lambda: holds(1), "the fabric's protection domain to go")


def test_unreadable_memory_is_open_to_reads_only_while_it_is_sent(testbed, efa_nodes, seed):
    source, target = pair(efa_nodes)
    fill_region(testbed, source.gateway, "r", 16 * MIB, seed, "--fabric-access", "none")

    refused = testbed.exercise(
        target.gateway, "read", region=name_from(target.gateway, source.gateway, "r")
    )
    assert refused.expect("error")["code"] == "permission_denied"
    assert source.efa.counters().remote_read_mrs == 0

    def a_copy_comes_by_reads():
        copy_region(source.gateway, source.gateway, target.gateway, "r")
        return target.efa.counters().region_read_bytes > 0

    wait_until(a_copy_comes_by_reads, "a copy to find the source registered")
    assert target.efa.counters().remote_read_mrs == 0
    wait_until(lambda: source.efa.counters().remote_read_mrs == 0, "the source to close", 20)


@pytest.mark.parametrize(
    "command", [("delete", "--force"), ("update", "--fabric-access", "none")], ids=lambda c: c[0]
)
def test_a_revocation_is_reported_only_once_the_registration_is_gone(
    testbed, efa_nodes, seed, command
):
    source, target = pair(efa_nodes, devices=2)
    copy_and_check(testbed, source, target, 16 * MIB, seed, registered=True)
    assert source.efa.counters().remote_read_mrs == 2

    source.gateway.ctl(command[0], "region", "default/default/r", *command[1:])

    assert source.efa.counters().remote_read_mrs == 0
    # A region that is left stays registered for the gateway's own reads into it.
    left = 16 * MIB if command[0] == "update" else 0
    assert source.gateway.metrics().value("weft_rdma_registered_bytes") <= left


@pytest.mark.parametrize("end", ["source", "target"])
def test_deleting_a_region_under_reads_fails_them(testbed, efa_nodes, seed, end):
    source, target = pair(efa_nodes, devices=2)
    owner, user = (source, target) if end == "source" else (target, source)
    owner.gateway.ctl("create", "region", "default/default/r", "--size", 64 * MIB)
    region = name_from(user.gateway, owner.gateway, "r")
    client = testbed.exercise(user.gateway, "rma", region=region, seed=seed, max_size=8 * MIB)
    client.expect_progress()

    owner.gateway.ctl("delete", "region", "default/default/r", "--force")

    assert owner.gateway.metrics().value("weft_rdma_registered_bytes") == 0
    assert client.expect("error")["code"] == "invalid_key"


def test_staging_is_pinned_on_demand_and_freed_with_its_endpoint(testbed, efa_nodes, seed):
    a, b = pair(efa_nodes)
    traffic = start_traffic(testbed, "large", a.gateway, b.gateway, seed)
    wait_until(lambda: b.efa.counters().rdma_read_bytes > 0, "reads")
    for node in (a, b):
        assert 0 < node.gateway.metrics().value("weft_rdma_registered_bytes") <= 32 * MIB

    # The reader stops with leases in hand, so the sender's gateway must take them back itself.
    b.gateway.process.send_signal(signal.SIGSTOP)
    traffic.active.kill()

    wait_until(lambda: a.gateway.metrics().total("weft_domain_endpoints") == 0, "the end")
    assert a.efa.counters().remote_read_mrs == 0
    b.gateway.process.send_signal(signal.SIGCONT)
    assert traffic.passive.expect("error")["code"] == "peer_gone"
