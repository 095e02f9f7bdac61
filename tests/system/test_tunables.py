"""A fabric's tunables, and endpoints' capabilities, from weftctl to where they take effect."""

import pytest

from support.attach_client import Code, Mode
from support.efa_nodes import set_policy
from support.traffic import start_traffic

TUNABLES = ("inline_threshold_bytes", "preposted_buffers", "buffer_groups")
SHM, UDP, EFA = 1, 2, 4


def tunables(gateway, fabric="default"):
    settings = gateway.ctl_json("get", "fabric", fabric)
    return [int(settings[name]) for name in TUNABLES]


def told_to_programs(connect, gateway):
    """The inline threshold and the transports."""
    reply = connect(gateway, domain=None).hello().ok()
    reply.take("H")
    reply.take_string()
    return reply.take("24sQIIIBII")[-2:]


def test_tunables_have_defaults_and_are_stored(gateway, connect):
    assert tunables(gateway) == [8192, 1024, 64]
    flags = ("--inline-threshold", "1KiB", "--preposted-buffers", 256, "--buffer-groups", 4)
    gateway.ctl("update", "fabric", "default", *flags)
    manifest = "kind: Fabric\nname: other\ninline_threshold: 2KiB\npreposted_buffers: 64\n"
    gateway.ctl("apply", "-f", "-", input=manifest)

    gateway.restart()

    assert tunables(gateway) == [1024, 256, 4]
    assert tunables(gateway, "other") == [2048, 64, 64]
    assert told_to_programs(connect, gateway) == (1024, SHM | UDP)


def test_a_bad_tunable_is_named_and_changes_nothing(gateway):
    for flag, value, advice in (
        ("--inline-threshold", 8193, "use 1 to 8192"),
        ("--inline-threshold", "4GiB", "inline"),
        ("--preposted-buffers", 63, "use 64 to 32768"),
        ("--preposted-buffers", 32769, "use 64 to 32768"),
        ("--buffer-groups", 1, "use 2 to 1024"),
        ("--buffer-groups", 1025, "use 2 to 1024"),
    ):
        result = gateway.ctl("update", "fabric", "default", flag, value, check=False)
        assert result.returncode != 0
        assert advice in result.stderr
    assert tunables(gateway) == [8192, 1024, 64]


def test_programs_hear_of_the_transports_that_the_policy_and_the_node_share(efa_nodes, connect):
    gateway = efa_nodes.start().gateway
    assert told_to_programs(connect, gateway)[1] == SHM | UDP | EFA
    set_policy(gateway, "efa,verbs")
    assert told_to_programs(connect, gateway)[1] == EFA


@pytest.mark.parametrize("groups", [2, 64])
def test_the_receive_queue_has_its_shape_from_when_the_devices_open(
    testbed, efa_nodes, seed, groups
):
    a, b = [efa_nodes.start(policy="shm,efa", rdma="none") for _ in range(2)]
    shape = ("update", "fabric", "default", "--buffer-groups", groups, "--preposted-buffers")

    def buffers_after_traffic():
        start_traffic(testbed, "large", a.gateway, b.gateway, seed, count=10).result()
        return b.gateway.metrics().value("weft_link_receive_buffers", transport="efa")

    before = buffers_after_traffic()
    for buffers in (64, 100):
        b.gateway.ctl(*shape, buffers)
        assert buffers_after_traffic() == before
        b.gateway.restart()
        assert buffers_after_traffic() == buffers
        before = buffers


def test_capabilities_include_atomics_and_unknown_ones_are_named(gateway, connect):
    gateway.ctl("create", "endpoint", "default/default/e", "--capabilities", "rma,atomics")
    client = connect(gateway)
    reply = client.try_open("e", mode=Mode.PROVISIONED).ok()
    reply.take_string()
    assert reply.take("QI")[1] == 4 | 8

    refusal = client.try_open("f", capabilities=0x108)
    assert refusal.code == Code.NOT_SUPPORTED
    assert "0x100" in refusal.text
    client.try_open("f", capabilities=8).ok()


def test_a_region_cannot_be_write_only(gateway, connect):
    assert connect(gateway).create_region("r", access=2).code == Code.INVALID_ARGUMENT
