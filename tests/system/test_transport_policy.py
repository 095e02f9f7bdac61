"""Which transport two gateways agree on, and how they say so."""

import json

import pytest

from support import wait_until
from support.efa_nodes import peer_of, set_policy
from support.traffic import KINDS, start_traffic


def transport(a, b):
    return a.ctl_json("ping", b.address, "--count", 1)["transport"]


def refusal(a, b):
    result = a.ctl("ping", b.address, check=False)
    assert result.returncode != 0
    return result.stderr


def is_up_on(gateway, name):
    return gateway.metrics().total("weft_peer_up", transport=name) == 1


@pytest.mark.parametrize(
    ("ours", "theirs", "agreed"),
    [
        ("", "", "efa"),
        ("^udp", "", "efa"),
        ("^efa", "", "udp"),
        ("shm,udp,efa", "shm,udp,efa", "udp"),
        ("shm,udp,efa", "shm,efa,udp", "efa"),
        ("shm,udp,efa", "shm,efa", "efa"),
    ],
)
def test_gateways_agree_on_the_best_that_both_allow(efa_nodes, ours, theirs, agreed):
    a, b = (efa_nodes.start(policy=policy).gateway for policy in (ours, theirs))

    assert (transport(a, b), transport(b, a)) == (agreed, agreed)

    for gateway in (a, b):
        assert gateway.metrics().value("weft_peer_fallback", transport=agreed) == 0
        assert gateway.metrics().value("weft_peer_connections_total") == 1


def test_policies_without_a_common_link_are_named(efa_nodes):
    a, b = (efa_nodes.start(policy=policy).gateway for policy in ("shm,efa", "shm,udp"))

    assert "allows efa here and udp there" in refusal(a, b)


def test_a_node_without_rdma_starts_and_says_so(testbed):
    a, b = (testbed.gateway("--devices", "none") for _ in range(2))
    assert "no RDMA device is in use" in a.log()
    assert transport(a, b) == "udp"
    assert a.metrics().value("weft_peer_fallback") == 0

    set_policy(a, "shm,efa,udp")
    assert transport(a, b) == "udp"
    assert "no usable EFA device" in peer_of(a)["fallback_reason"]

    set_policy(a, "shm,efa")
    assert "no usable EFA device" in refusal(a, b)
    assert f"on gateway {a.address}" in refusal(a, b)


@pytest.mark.parametrize("fault", ["one way", "both ways", "another zone"])
def test_a_strict_policy_never_falls_back_and_names_the_fix(efa_nodes, fault):
    a = efa_nodes.start(policy="shm,efa")
    b = efa_nodes.start(zone=7) if fault == "another zone" else efa_nodes.start()
    if fault == "one way":
        b.efa.silence(towards=a.efa)
    if fault == "both ways":
        b.efa.fail()

    cause = refusal(a.gateway, b.gateway)

    assert ("availability zone" if fault == "another zone" else "security group") in cause
    assert a.gateway.metrics().total("weft_link_packets_total", transport="udp") == 0


def test_a_fallback_shows_everywhere_and_ends_when_efa_works(testbed, efa_nodes, seed):
    a, b = efa_nodes.start(), efa_nodes.start()
    flows = [start_traffic(testbed, k, a.gateway, b.gateway, seed) for k in ("small", "shared")]
    flows[1].active.expect_progress()
    assert is_up_on(a.gateway, "efa")

    a.efa.silence(towards=b.efa)

    for gateway in (a.gateway, b.gateway):
        wait_until(lambda g=gateway: is_up_on(g, "udp"), "the fallback")
        assert peer_of(gateway)["fallback_reason"].startswith("efa: ")
        assert gateway.metrics().value("weft_peer_fallback", transport="udp") == 1
        assert "over udp, as a fallback: efa: " in gateway.log()
    flows[1].active.expect_progress()

    a.efa.unsilence(towards=b.efa)

    wait_until(lambda: is_up_on(a.gateway, "efa"), "the return to efa")
    assert a.gateway.metrics().value("weft_peer_fallback") == 0
    for flow in flows:
        flow.active.expect_progress()
        flow.stop()


def test_a_new_policy_moves_running_traffic(testbed, efa_nodes, seed):
    a, b = efa_nodes.start().gateway, efa_nodes.start().gateway
    flows = [start_traffic(testbed, kind, a, b, seed) for kind in ("small", "large", "rma")]

    for policy, expected in (("^efa", "udp"), ("shm,efa", "efa")):
        for flow in flows:
            flow.active.expect_progress()
        set_policy(b, policy)
        wait_until(lambda name=expected: is_up_on(a, name), f"a connection over {expected}")

    for flow in flows:
        flow.active.expect_progress()
        flow.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_without_shm_local_traffic_goes_through_the_gateway(testbed, gateway, seed, kind):
    set_policy(gateway, "^shm")
    traffic = start_traffic(testbed, kind, gateway, gateway, seed)
    traffic.active.expect_progress()

    with open(f"/proc/{traffic.active.pid}/maps") as maps:
        mapped = maps.read()

    assert "weft-uplink" in mapped
    assert "weft-pair" not in mapped
    assert kind != "rma" or "weft-region" not in mapped
    traffic.stop()


def test_devices_can_be_chosen_or_left_out(efa_nodes):
    def used(node):
        return {sample.labels["device"] for sample in node.gateway.metrics().select("weft_rail_up")}

    chosen = efa_nodes.start("--devices", "rdmap80s0, rdmap82s0", devices=4)
    others = efa_nodes.start("--devices", "^rdmap79s0", devices=4)

    assert used(chosen) == {"rdmap80s0", "rdmap82s0"}
    assert used(others) == {"rdmap80s0", "rdmap81s0", "rdmap82s0"}
    assert transport(chosen.gateway, others.gateway) == "efa"
    assert others.efa.counters(device=0).pds == 0


@pytest.mark.parametrize(
    ("flag", "value", "complaint"),
    [
        ("--devices", "no-such-device", "names no-such-device, but this node has"),
        ("--devices", "a,,b", "is not a list of devices"),
        ("--pollers", "0", "give 1 to 32"),
    ],
)
def test_bad_device_settings_are_refused(testbed, flag, value, complaint):
    gateway = testbed.gateway(flag, value, start=False)

    result = gateway.host.run(*gateway.command(), check=False)

    assert result.returncode != 0
    assert complaint in result.stderr
    assert not gateway.state_dir.exists()


def test_a_probe_tells_the_directions_apart(efa_nodes, tool):
    a, b = efa_nodes.start(policy="^verbs"), efa_nodes.start()

    def probe():
        request = json.dumps({"address": b.gateway.address, "probe": True})
        output = a.gateway.host.run(
            *(tool("grpcurl"), "-plaintext", "-emit-defaults", "-d", request),
            *(a.gateway.address, "weft.v1.GatewayService/Ping"),
        ).stdout
        return {path["transport"]: path for path in json.loads(output)["paths"]}

    both, neither = {"small": True, "full_size": True}, {"small": False, "full_size": False}
    healthy = probe()
    assert list(healthy) == ["efa", "udp"]
    for path in healthy.values():
        assert (path["outbound"], path["inbound"], path["problem"]) == (both, both, "")
    assert (healthy["efa"]["full_size_bytes"], healthy["efa"]["can_read"]) == (8928, True)

    b.efa.silence(towards=a.efa)

    broken = probe()
    assert (broken["efa"]["outbound"], broken["efa"]["inbound"]) == (both, neither)
    assert (
        "nothing arrives from the peer; check that the security group" in broken["efa"]["problem"]
    )
    assert broken["udp"]["problem"] == ""
