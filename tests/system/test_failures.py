"""Clients and gateways that die or restart while others depend on them."""

import os
import random
import signal
import time
from pathlib import Path

import pytest

from support import wait_until
from support.holdings import descriptors, holdings
from support.traffic import EVERY_KIND, MIB, name_from, start_traffic

# Below peer_timeout, so a failure that is reported in time was noticed and not waited out.
PROMPTLY = 20

both_signals = pytest.mark.parametrize(
    "number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"]
)


@pytest.fixture(params=["local", "remote"])
def target(request, gateway):
    """The gateway of the other side: the same one, or a second."""
    return gateway if request.param == "local" else request.getfixturevalue("remote")


def test_killing_a_client_frees_what_it_held(testbed, gateway):
    before = holdings(gateway)
    client = testbed.exercise(gateway, "hold", name="e", region="r", region_size=16 * MIB)
    client.expect("ready")
    held = holdings(gateway)
    assert (held["domain_endpoints"], held["domain_regions"]) == (1, 1)
    assert held["domain_registered_bytes"] >= 16 * MIB
    assert held["domain_channel_bytes"] > 0
    assert held["domain_unexpected_granted_bytes"] > 0

    client.kill()

    wait_until(lambda: holdings(gateway) == before, f"the gateway to hold only {before}")
    for kind, name in (("endpoint", "e"), ("region", "r")):
        assert gateway.ctl("get", kind, f"default/default/{name}", check=False).returncode != 0


def test_a_killed_client_restarts_at_once_under_its_name(testbed, gateway, seed):
    before = holdings(gateway)
    open_before = len(descriptors(gateway.process))
    moments = random.Random(seed)
    flags = {"name": "e", "region": "r", "region_size": MIB}

    for _ in range(30):
        client = testbed.exercise(gateway, "hold", **flags)
        # Some die while attaching, and the others once they have shown that they could start.
        if moments.random() < 0.5:
            client.expect("ready")
        else:
            time.sleep(moments.uniform(0, 0.01))
        client.kill()
        assert client.events("error") == []

    wait_until(lambda: holdings(gateway) == before, f"the gateway to hold only {before}")
    wait_until(lambda: len(descriptors(gateway.process)) <= open_before, "its sockets to close")


@pytest.mark.parametrize("shared", [False, True], ids=["ordinary", "shared"])
def test_pending_operations_fail_when_their_peer_is_killed(testbed, gateway, target, shared):
    victim = testbed.exercise(target, "hold", name="victim")
    peer = name_from(gateway, target, "victim")
    survivor = testbed.exercise(gateway, "pending", peer=peer, max_size=128 * MIB, shared=shared)
    survivor.expect("posted")
    assert survivor.events("completion") == []

    victim.kill()

    survivor.result(timeout=PROMPTLY)
    completions = survivor.events("completion")
    assert sorted(event["operation"] for event in completions) == ["receive", "send"]
    for event in completions:
        assert event["code"] == "peer_gone"
        assert "victim" in event["message"]


@pytest.mark.parametrize("kind", ["small", "large", "shared"])
@pytest.mark.parametrize("dying", ["active", "passive"])
def test_killing_one_end_of_a_stream_fails_only_the_other(
    testbed, gateway, target, seed, kind, dying
):
    bystanders = start_traffic(testbed, "untagged", gateway, target, seed)
    traffic = start_traffic(testbed, kind, gateway, target, seed)
    traffic.passive.expect_progress()

    getattr(traffic, dying).kill()

    survivor = traffic.passive if dying == "active" else traffic.active
    error = survivor.expect("error", timeout=PROMPTLY)
    assert error["code"] == "peer_gone"
    bystanders.active.expect_progress()
    bystanders.stop()


def test_reads_and_writes_fail_when_the_owner_of_the_region_is_killed(
    testbed, gateway, target, seed
):
    traffic = start_traffic(testbed, "rma", gateway, target, seed)
    traffic.active.expect_progress()

    traffic.passive.kill()

    error = traffic.active.expect("error", timeout=PROMPTLY)
    assert error["code"] == "invalid_key"
    assert traffic.name in error["message"]


@both_signals
@pytest.mark.parametrize("kind", EVERY_KIND)
def test_traffic_outlives_restarts_of_either_gateway(testbed, gateway, remote, seed, kind, number):
    flows = [start_traffic(testbed, kind, gateway, target, seed) for target in (gateway, remote)]

    for restarting in (gateway, remote, gateway):
        for flow in flows:
            flow.active.expect_progress()
        restarting.restart(number)

    for flow in flows:
        flow.active.expect_progress()
    for flow in flows:
        unknown = flow.stop().get("unknown", 0)
        assert unknown == 0 or number == signal.SIGKILL


@both_signals
def test_local_traffic_flows_while_the_gateway_is_down(testbed, gateway, seed, number):
    traffic = start_traffic(testbed, "large", gateway, gateway, seed)
    traffic.active.expect_progress()

    gateway.stop(number)
    traffic.active.expect_progress()
    gateway.start()

    assert traffic.stop()["transport"] == "shm"


@both_signals
def test_traffic_outlives_both_gateways_being_down(testbed, gateway, remote, seed, number):
    ends = ((gateway, remote), (remote, gateway))
    flows = [start_traffic(testbed, "large", source, target, seed) for source, target in ends]
    for flow in flows:
        flow.active.expect_progress()

    gateway.stop(number)
    remote.stop(number)
    gateway.start()
    remote.start()

    for flow in flows:
        flow.active.expect_progress()
        flow.stop()


@both_signals
def test_an_idle_client_keeps_its_names_and_bytes(testbed, gateway, remote, seed, number):
    owner = testbed.exercise(gateway, "hold", name="e", region="r", region_size=MIB, seed=seed)
    owner.expect("ready")

    gateway.restart(number)

    assert testbed.exercise(gateway, "hold", name="e").expect("error")["code"] == "already_exists"
    for source in (gateway, remote):
        region = name_from(source, gateway, "r")
        assert testbed.exercise(source, "read", region=region, seed=seed).result()["bytes"] == MIB
    owner.stop()


def test_a_client_that_dies_while_its_gateway_is_down_is_forgotten(testbed, gateway):
    before = holdings(gateway)
    client = testbed.exercise(gateway, "hold", name="e", region="r", region_size=MIB)
    client.expect("ready")

    gateway.kill()
    client.kill()
    gateway.start()

    wait_until(lambda: holdings(gateway) == before, f"the gateway to hold only {before}")
    testbed.exercise(gateway, "hold", name="e", region="r", region_size=MIB).expect("ready")


def test_a_parent_that_forked_workers_is_reclaimed_while_they_live(testbed, gateway, target, seed):
    before = holdings(gateway)
    traffic = start_traffic(testbed, "shared", gateway, target, seed, workers=8)
    traffic.active.expect("worker", count=4)
    traffic.passive.expect_progress()

    os.kill(traffic.active.pid, signal.SIGKILL)

    assert traffic.passive.expect("error", timeout=PROMPTLY)["code"] == "peer_gone"
    wait_until(lambda: holdings(gateway) == before, f"the gateway to hold only {before}")
    for worker in traffic.active.events("worker"):
        assert "State:\tS" in Path(f"/proc/{worker['pid']}/status").read_text()


def test_wrong_bytes_are_noticed(testbed, gateway):
    """Every other test here relies on weft-exercise to check what it gets."""
    sizes = {"min_size": 100, "max_size": 100, "count": 1}
    receiver = testbed.exercise(gateway, "receive", name="e", seed=1, **sizes)
    testbed.exercise(gateway, "send", peer="e", seed=2, **sizes)
    assert "is wrong" in receiver.expect("error")["message"]

    testbed.exercise(gateway, "hold", region="r", region_size=100, seed=1).expect("ready")
    reader = testbed.exercise(gateway, "read", region="r", seed=2, **sizes)
    assert "is wrong" in reader.expect("error")["message"]
