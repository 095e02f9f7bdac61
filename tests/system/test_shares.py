"""Quotas, rate caps and weights, as an operator sets them and as programs meet them."""

import signal
import time

import pytest

from support import wait_until
from support.attach_client import Code
from support.traffic import MIB, name_from, start_traffic

DOMAIN = "default/default"
RINGS = 1280 << 10
CAP = 4 * MIB
# What a cap lets through at once: 20 ms of its rate, and the turn that overdraws it.
BURST = CAP // 50 + (16 << 10)


def usage(gateway, domain=DOMAIN):
    shown = gateway.ctl_json("get", "domain", domain)["usage"]
    return {name: int(amount) for name, amount in shown.items()}


@pytest.mark.parametrize(("kind", "name"), [("fabric", "default"), ("domain", DOMAIN)])
def test_flags_and_manifests_set_the_same(gateway, remote, kind, name):
    flags = ["--weight", 7, "--max-channel-memory", "1GiB", "--max-total-unexpected", "2GiB"]
    gateway.ctl("update", kind, name, *flags, "--max-rate", "100MB", "--max-transfers", 3)
    quota = "max_channel_bytes: 1GiB, max_unexpected_bytes: 2GiB, max_bytes_per_second: 100MB"
    manifest = f"{{kind: {kind}, name: {name}, weight: 7, quota: {{{quota}, max_transfers: 3}}}}"
    remote.ctl("apply", "-f", "-", input=manifest)
    for each in (gateway, remote):
        assert each.ctl("list", f"{kind}s").stdout.split("\n")[1].split().count("7") == 1
        metrics = each.metrics()
        assert metrics.value(f"weft_{kind}_weight") == 7
        assert metrics.value(f"weft_{kind}_channel_quota_bytes") == 1 << 30
        assert metrics.value(f"weft_{kind}_unexpected_quota_bytes") == 2 << 30
        assert metrics.value(f"weft_{kind}_rate_quota_bytes_per_second") == 10**8
        assert metrics.value(f"weft_{kind}_transfers_quota") == 3
    assert (
        "at least 64KiB" in gateway.ctl("update", kind, name, "--max-rate", 9, check=False).stderr
    )


def test_a_program_hears_which_quota_refuses_its_pair(testbed, gateway):
    gateway.ctl("create", "domain", "default/small", "--max-channel-memory", 2 * RINGS)
    testbed.exercise(gateway, "hold", name="held").expect("ready")
    sender = testbed.exercise(gateway, "send", domain="default/small", peer=f"{DOMAIN}/held")
    error = sender.expect("error")
    assert error["code"] == "resource_exhausted"
    assert "quota of domain default/small" in error["message"]
    assert "quota.max_channel_bytes" in error["message"]
    assert usage(gateway)["channel_bytes"] == RINGS


def test_a_pair_stays_charged_across_a_kill_and_goes_with_its_program(testbed, gateway, seed):
    traffic = start_traffic(testbed, "ping-pong", gateway, gateway, seed, max_gap_us=10_000)
    traffic.active.expect_progress()
    before = usage(gateway)
    assert before["channel_bytes"] > 2 * RINGS + 2 * MIB
    gateway.restart(signal.SIGKILL)
    assert usage(gateway) == before
    traffic.active.kill()
    traffic.passive.kill()
    wait_until(lambda: not any(usage(gateway).values()), "all to be refunded")


def test_the_library_keeps_to_the_bound_that_it_was_granted(testbed, gateway, connect):
    gateway.ctl("update", "domain", DOMAIN, "--max-total-unexpected", "1MiB", "--max-endpoints", 2)
    flags = {"min_size": 4096, "max_size": 4096, "count": 1000, "window": 1000, "linger": True}
    testbed.exercise(gateway, "pending", name="full", peer="sender", max_size=MIB)
    testbed.exercise(gateway, "send", name="sender", peer="full", **flags)

    def held():
        metrics = gateway.metrics()
        waiting = metrics.total("weft_endpoint_queue_depth", endpoint="full", queue="unexpected")
        return waiting == 1000 and metrics

    metrics = wait_until(held, "every message or its envelope to arrive")
    # Beyond the bound comes what the ring held when the sender was told.
    kept = metrics.value("weft_endpoint_unexpected_bytes", endpoint="full")
    assert MIB // 2 - 4096 <= kept <= MIB // 2 + (128 << 10)
    assert metrics.value("weft_domain_quota_used_ratio", resource="unexpected_bytes") == 1
    gateway.ctl("update", "domain", DOMAIN, "--max-endpoints", 0)
    refusal = connect(gateway).try_open()
    assert refusal.code == Code.RESOURCE_EXHAUSTED
    assert "quota.max_unexpected_bytes" in refusal.text


@pytest.mark.parametrize(
    ("kind", "direction"),
    [("small", "sent"), ("shared", "sent"), ("large", "pulled"), ("rma", "local")],
)
def test_a_cap_slows_traffic_and_loses_none(testbed, gateway, remote, seed, kind, direction):
    for each in (gateway, remote):
        each.ctl("create", "domain", "default/other")
    capped = remote if direction == "pulled" else gateway
    capped.ctl("update", "domain", DOMAIN, "--max-rate", CAP)
    target = gateway if direction == "local" else remote
    domains = (DOMAIN, "default/other" if direction == "local" else DOMAIN)
    start = time.monotonic()
    traffic = start_traffic(testbed, kind, gateway, target, seed, domains=domains)

    def carried():
        labels = {"domain": "default", "direction": direction}
        metrics = capped.metrics()
        throttled = metrics.value("weft_domain_throttled_seconds_total", **labels)
        return throttled > 1 and metrics.value("weft_domain_carried_bytes_total", **labels)

    # A slow machine only widens this bound.
    assert wait_until(carried, "a second of throttling") <= CAP * (time.monotonic() - start) + BURST
    capped.ctl("update", "domain", DOMAIN, "--max-rate", 0)
    traffic.stop()
    assert gateway.metrics().total("weft_endpoint_dropped_records_total") == 0


def test_a_transfer_is_held_to_its_sources_cap_and_can_be_cancelled(testbed, gateway, remote):
    gateway.ctl("update", "fabric", "default", "--max-rate", "64KiB", "--max-transfers", 1)
    gateway.ctl("create", "region", f"{DOMAIN}/r", "--size", "64MiB")
    copy = ["copy", f"{DOMAIN}/r", name_from(gateway, remote, "r"), "--no-wait"]
    transfer = gateway.ctl_json(*copy)["name"]
    assert "quota.max_transfers" in gateway.ctl(*copy, check=False).stderr

    def throttled():
        return gateway.metrics().value("weft_fabric_throttled_seconds_total", direction="sent")

    wait_until(lambda: throttled() > 0.5, "the cap to bite")
    gateway.ctl("cancel", "transfer", transfer)
    assert usage(gateway)["transfers"] == 0
    # The cancelled transfer has given up its place under the cap, or this would take 17 minutes.
    start_traffic(testbed, "ping-pong", gateway, remote, seed=1, count=2).result()


def test_reads_by_rdma_keep_to_a_cap(testbed, efa_nodes):
    source, target = efa_nodes.start().gateway, efa_nodes.start().gateway
    source.ctl("update", "fabric", "default", "--max-rate", CAP)
    start = time.monotonic()
    flags = {"min_size": MIB, "max_size": MIB, "shared": True}
    receiver = testbed.exercise(target, "receive", name="r", **flags)
    peer = name_from(source, target, "r")
    done = testbed.exercise(source, "send", peer=peer, count=8, **flags).result()
    receiver.result()
    assert done["transport"] == "efa"
    assert 8 * MIB <= done["bytes"] <= CAP * (time.monotonic() - start) + BURST
    assert source.metrics().value("weft_fabric_throttled_seconds_total", direction="sent") > 0


def test_tenants_that_share_a_link_rate_all_get_through(testbed, seed):
    source, target = (testbed.gateway("--link-rate", "200MB") for _ in range(2))
    for gateway in (source, target):
        gateway.ctl("create", "domain", "default/light", "--weight", 1)
    running = [
        start_traffic(testbed, kind, source, target, seed, domains=(domain, domain))
        for kind, domain in (("large", DOMAIN), ("lent", DOMAIN), ("ping-pong", "default/light"))
    ]
    for traffic in running:
        traffic.active.expect_progress()
    for traffic in running:
        traffic.stop()
