"""The node's RDMA devices in the API and in /metrics."""

import os
import re

import pytest

from support import LOCAL, ROOT, wait_until
from support.efa_nodes import copy_region, fill_region

HARDWARE = "weft_device_hardware_total"


def test_a_node_without_devices_lists_and_exports_none(efa_nodes):
    gateway = efa_nodes.start(devices=0).gateway

    assert gateway.ctl_json("list", "devices") == []
    assert not [name for name in gateway.metrics().names() if name.startswith("weft_device_")]


@pytest.mark.parametrize("rdma", ["read", "none"])
def test_devices_are_described_as_discovered(efa_nodes, rdma):
    node = efa_nodes.start(devices=32, rdma=rdma, part_id=0xEFA2, max_qp=77, max_rdma_size=1 << 20)

    devices = node.gateway.ctl_json("list", "devices")

    assert [device["name"] for device in devices] == [node.efa.device_name(i) for i in range(32)]
    assert len({device["gid"] for device in devices}) == 32
    for device in devices:
        assert (device["kind"], device["part"], device["numa_node"]) == ("efa", "1d0f:efa2", 0)
        assert device["in_use"]
        assert device["rdma_read"] == (rdma == "read")
        assert device["limits"]["read_bytes"] == (1 << 20 if rdma == "read" else 0)
        assert (device["limits"]["datagram_bytes"], device["limits"]["queue_pairs"]) == (8928, 77)


def test_unused_devices_say_why(efa_nodes):
    gateway = efa_nodes.start("--devices", "^rdmap80s0", devices=8, other_devices=2).gateway

    devices = gateway.ctl_json("list", "devices")

    assert [device["kind"] for device in devices if device["in_use"]] == ["efa"] * 7
    reasons = {d["name"]: d["unused_reason"] for d in devices if not d["in_use"]}
    assert reasons.pop("rdmap80s0") == "--devices leaves it out"
    assert ["none of its ports is active" in reason for reason in reasons.values()] == [True] * 2
    assert re.search(r"rdmap80s0 .* false +--devices", gateway.ctl("list", "devices").stdout)
    metrics = gateway.metrics()
    assert sorted(s.value for s in metrics.select("weft_device_in_use")) == [0] * 3 + [1] * 7
    assert metrics.select(HARDWARE, device="rdmap80s0", counter="tx_bytes")


def test_hardware_counters_follow_traffic(testbed, efa_nodes, seed):
    a, b = efa_nodes.start(), efa_nodes.start()
    fill_region(testbed, a.gateway, "data", 8 << 20, seed)

    copy_region(a.gateway, a.gateway, b.gateway, "data")

    def read_bytes():
        return b.gateway.metrics().value(HARDWARE, port="1", counter="rdma_read_bytes")

    wait_until(lambda: read_bytes() >= 8 << 20, "the device to count the copy")


def test_the_series_of_32_devices_are_clean_and_documented(efa_nodes, tool):
    node = efa_nodes.start(devices=32)

    metrics = node.gateway.metrics()

    result = LOCAL.run(tool("promtool"), "check", "metrics", input=metrics.text)
    assert result.stdout + result.stderr == ""
    files = {path.name for path in node.efa.hw_counters(31).iterdir()}
    exported = metrics.select(HARDWARE, device=node.efa.device_name(31), port="1")
    assert files - {sample.labels["counter"] for sample in exported} == {"lifespan"}
    assert len(metrics.select(HARDWARE, port="", counter="cmds_err")) == 32
    assert metrics.total("weft_device_unreadable_files") == 0
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    assert [n for n in metrics.names() if n.startswith("weft_device_") and n not in manual] == []


def test_a_bad_file_costs_only_its_own_series(efa_nodes, tool):
    node = efa_nodes.start(devices=2)
    directory = node.efa.hw_counters(0)

    def series(metrics):
        return {tuple(sample.labels.values()) for sample in metrics.select(HARDWARE)}

    before = series(node.gateway.metrics())
    spoilers = {
        "tx_bytes": lambda path: path.write_text("12 monkeys\n"),
        "tx_pkts": lambda path: path.write_text(""),
        "rx_bytes": lambda path: path.write_text("-1\n"),
        "rx_pkts": lambda path: path.write_text(f"{2**64}\n"),
        "rx_drops": lambda path: path.write_text("1" * 100_000),
        "send_wrs": lambda path: path.mkdir(),
        "send_bytes": lambda path: path.symlink_to("nowhere"),
        "recv_wrs": os.mkfifo,
    }
    for name, spoil in spoilers.items():
        (directory / name).unlink()
        spoil(directory / name)
    (directory / os.fsdecode(b"bad\xff\nname")).write_text("1\n")
    (directory / "recv_bytes").write_text(f"{2**64 - 1}\n")

    metrics = node.gateway.metrics()

    first = node.efa.device_name(0)
    assert before - series(metrics) == {(first, "1", name) for name in spoilers}
    assert metrics.value(HARDWARE, device=first, counter="recv_bytes") == pytest.approx(2**64)
    assert metrics.value("weft_device_unreadable_files", device=first) == len(spoilers) + 1
    LOCAL.run(tool("promtool"), "check", "metrics", input=metrics.text)
