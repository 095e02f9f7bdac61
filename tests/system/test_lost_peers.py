"""Other nodes that are killed, cut off or reborn, and programs that stop or fall behind."""

import os
import shutil
import signal
import sys

import pytest

from support import LOCAL, ROOT, wait_until
from support.traffic import MIB, name_from, start_traffic

DATAGRAMS = (sys.executable, "-P", ROOT / "tests/support/datagrams.py")
# Below the default peer_timeout, so a failure that is reported in time obeyed the shorter one.
PROMPTLY = 20


def start_pair(testbed, network, peer_timeout):
    gateways = [testbed.gateway(host=end, ip=end.ipv4) for end in network.pair()]
    for gateway in gateways:
        gateway.ctl("update", "fabric", "default", "--peer-timeout", peer_timeout)
    return gateways


@pytest.mark.parametrize("fault", ["killed", "deaf", "mute", "both"])
def test_a_lost_node_fails_only_its_own_traffic_and_comes_back(testbed, network, seed, fault):
    near, far = start_pair(testbed, network, "1s")
    bystanders = start_traffic(testbed, "untagged", near, near, seed, max_gap_us=1000)
    accesses = start_traffic(testbed, "lent", near, far, seed, persist=True)
    messages = start_traffic(testbed, "large", near, far, seed)
    for flow in (accesses, messages):
        flow.active.expect_progress()

    if fault == "killed":
        far.kill()
    for host, faults in ((far.host, ("deaf", "both")), (near.host, ("mute", "both"))):
        if fault in faults:
            host.drop("iifname eth0 meta l4proto udp")

    for error in (
        accesses.active.expect("failure", timeout=PROMPTLY),
        messages.active.expect("error", timeout=PROMPTLY),
    ):
        assert error["code"] == "peer_unreachable"
        assert far.address in error["message"]
    bystanders.active.expect_progress()

    for gateway in (near, far):
        gateway.host.stop_dropping()
    if fault == "killed":
        far.start()
    accesses.active.expect_progress()
    accesses.stop()
    bystanders.stop()


@pytest.mark.parametrize("state", ["kept", "wiped"])
def test_a_reborn_node_is_never_taken_for_the_old_one(testbed, network, seed, state):
    survivor, reborn = start_pair(testbed, network, "30s")
    flags = {"min_size": 100, "max_size": 100, "tagged": False}
    stream = {"name": "out", "peer": name_from(reborn, survivor, "in"), "max_gap_us": 500, **flags}
    region = {"region": "r", "region_size": MIB}
    receiver = testbed.exercise(survivor, "receive", name="in", seed=seed, **flags)
    old = [testbed.exercise(reborn, "send", seed=seed, **stream)]
    old.append(testbed.exercise(reborn, "hold", seed=seed, **region))
    old[1].expect("ready")
    receiver.expect_progress()
    recording = testbed.directory / "datagrams"
    survivor.host.run(*DATAGRAMS, "record", recording, survivor.port, 50)
    writer = testbed.exercise(survivor, "rma", region=name_from(survivor, reborn, "r"))
    writer.expect_progress()

    for process in (reborn, *old):
        process.kill()
    if state == "wiped":
        shutil.rmtree(reborn.state_dir)
    reborn.start()
    testbed.exercise(reborn, "hold", seed=seed + 1, **region).expect("ready")

    assert receiver.expect("error", timeout=PROMPTLY)["code"] == "peer_gone"
    assert writer.expect("error", timeout=PROMPTLY)["code"] == "invalid_key"
    receiver = testbed.exercise(survivor, "receive", name="in", seed=seed + 1, **flags)
    sender = testbed.exercise(reborn, "send", seed=seed + 1, **stream)
    receiver.expect_progress()

    def rejected():
        return survivor.metrics().total("weft_link_rejected_packets_total")

    before = rejected()
    reborn.host.run(*DATAGRAMS, "replay", recording)
    wait_until(lambda: rejected() >= before + 50, "the old datagrams to be rejected")
    assert sender.stop()["operations"] == receiver.result()["operations"]
    name = name_from(survivor, reborn, "r")
    assert testbed.exercise(survivor, "read", region=name, seed=seed + 1).result()["bytes"] == MIB


def test_a_stopped_peer_and_a_lost_one_hold_up_no_third(testbed, network, seed):
    host = network.namespace()
    near, far, lost = (testbed.gateway(host=host) for _ in range(3))
    stopped = testbed.exercise(far, "receive", name="stopped")
    testbed.exercise(lost, "receive", name="lost")
    third = testbed.exercise(far, "receive", name="third", seed=seed)
    stalled = f"{name_from(near, far, 'stopped')},{name_from(near, lost, 'lost')}"
    peer = name_from(near, far, "third")
    sender = testbed.exercise(near, "crowded", name="e", peer=peer, stalled=stalled, seed=seed)
    sender.expect("resolved")

    stopped.send_signal(signal.SIGSTOP)
    host.drop(f"udp dport {lost.port}")
    sender.tell("go")

    third.expect_progress()
    wait_until(
        lambda: near.metrics().value("weft_endpoint_stalled_peers", endpoint="e") >= 2,
        "both peers to show as stalled",
    )
    third.expect_progress()


def test_a_stopped_program_and_a_huge_region_delay_nobody(testbed, gateway, remote, seed):
    for node in (gateway, remote):
        node.ctl("update", "fabric", "default", "--peer-timeout", "1s")
    gateway.ctl("create", "domain", "default/huge", "--max-registered", "512MiB")
    flows = [start_traffic(testbed, "large", source, gateway, seed) for source in (gateway, remote)]
    for flow in flows:
        flow.active.expect_progress()
        flow.passive.send_signal(signal.SIGSTOP)
    bystanders = start_traffic(testbed, "ping-pong", remote, gateway, seed, max_gap_us=1000)

    greedy = testbed.exercise(gateway, "hold", domain="default/huge", region_size=512 * MIB + 1)
    error = greedy.expect("error")
    assert error["code"] == "resource_exhausted"
    assert "max_registered_bytes" in error["message"]
    huge = testbed.exercise(gateway, "hold", domain="default/huge", region_size=512 * MIB)
    while huge.running and not huge.events("ready"):
        assert gateway.http_get("/healthz")[0] == 200
        gateway.ctl("list", "endpoints")
        bystanders.active.expect_progress()
    huge.stop()
    gateway.restart()
    # Reports are at least 50 ms apart, so these outlast the peer timeout.
    bystanders.active.expect("progress", len(bystanders.active.events("progress")) + 30)

    for flow in flows:
        rival = testbed.exercise(gateway, "hold", name=f"{flow.name}-passive")
        assert rival.expect("error")["code"] == "already_exists"
        flow.passive.send_signal(signal.SIGCONT)
        flow.active.expect_progress()
        flow.stop()


@pytest.mark.parametrize("where", ["local", "remote"])
def test_a_wait_behind_too_many_unexpected_messages_says_so(testbed, gateway, where):
    source = gateway if where == "local" else testbed.gateway()
    limits = ("--max-unexpected-messages", "1024", "--peer-timeout", "1s")
    gateway.ctl("update", "fabric", "default", *limits)
    flags = {"count": 30_000, "max_size": 8}
    receiver = testbed.exercise(gateway, "last-first", name="e", linger=True, **flags)
    testbed.exercise(source, "send", peer=name_from(source, gateway, "e"), **flags)

    failure = receiver.expect("failure")

    assert failure["code"] == "resource_exhausted"
    assert "default/default/e" in failure["message"]
    assert "max_unexpected_messages" in failure["message"]
    assert receiver.expect("done")["operations"] == 30_000


@pytest.mark.parametrize("where", ["local", "remote"])
def test_no_wake_up_is_lost_on_a_single_cpu(testbed, seed, where):
    host = LOCAL.within("taskset", "--cpu-list", min(os.sched_getaffinity(0)))
    near = testbed.gateway(host=host)
    far = near if where == "local" else testbed.gateway(host=host)

    # Pollers fall asleep after 200 us and programs after 500 us.
    traffic = start_traffic(testbed, "ping-pong", near, far, seed, count=1000, max_gap_us=1200)

    assert traffic.result()["operations"] == 1000
