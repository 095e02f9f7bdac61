"""What a gateway exports, and that the manual agrees with it."""

import os
import re
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import LOCAL, ROOT, wait_until
from support.attach_client import COUNTERS_OFFSET, Mode

END_MARKER = 16  # weft-exercise ends a stream with one more message, of this size.
ERRORS_OFFSET = COUNTERS_OFFSET + 1024
PEER_GONE = 13
LARGEST = pytest.approx(2**64, rel=1e-15)  # The text format keeps 16 digits.
QUOTA = """
- kind: Fabric
  name: limited
  quota: &quota
    {max_endpoints: 5, max_registered_bytes: 1MiB, max_channel_bytes: 1GiB,
     max_unexpected_bytes: 1GiB, max_bytes_per_second: 1GB, max_transfers: 1}
- {kind: Domain, name: default/limited, quota: *quota}
"""


def set_bytes_sent(uplink, count):
    """Writes to the counter page as the library does for one send over shm."""
    os.pwrite(uplink, struct.pack("<QQ", 1, count), COUNTERS_OFFSET)


def endpoint_and_domain_bytes(gateway):
    metrics = gateway.metrics()
    return metrics.total("weft_endpoint_bytes_total"), metrics.total("weft_domain_bytes_total")


def stream(testbed, source, target, count=100, size=1000):
    """Returns both programs, finished but with their endpoints still open."""
    flags = {"min_size": size, "max_size": size, "linger": True}
    receiver = testbed.exercise(target, "receive", name="receiver", **flags)
    peer = f"{target.address}/default/default/receiver"
    sender = testbed.exercise(source, "send", name="sender", peer=peer, count=count, **flags)
    sender.expect("done")
    receiver.expect("done")
    return sender, receiver


def test_probes_and_other_requests(gateway):
    assert gateway.http_get("/healthz") == (200, "ok\n")
    assert gateway.http_get("/readyz") == (200, "ok\n")
    assert gateway.http_get("/resources.db")[0] == 404
    host, port = gateway.metrics_address.split(":")
    with socket.create_connection((host, port)), socket.create_connection((host, port)) as noisy:
        noisy.sendall(b"\xff\0 nonsense\r\n\r\n")
        assert gateway.metrics().value("weft_build_info") == 1


@pytest.mark.parametrize("size", [0, 1000, 1 << 20])
@pytest.mark.parametrize("transport", ["shm", "udp"])
def test_messages_are_counted_exactly(testbed, gateway, transport, size):
    target = gateway if transport == "shm" else testbed.gateway()
    programs = stream(testbed, gateway, target, 20, size)
    expected = 20 * size + END_MARKER
    ends = [(gateway, "sender", "send"), (target, "receiver", "receive")]
    for node, endpoint, op in ends:
        labels = {"fabric": "default", "domain": "default", "op": op, "transport": transport}
        metrics = node.metrics()
        assert metrics.value("weft_endpoint_bytes_total", endpoint=endpoint, **labels) == expected
        assert metrics.value("weft_endpoint_operations_total", endpoint=endpoint, **labels) == 21

    for program in programs:
        program.stop()
    for node, _, op in ends:
        wait_until(lambda n=node: "endpoint=" not in n.metrics().text, "the series to go")
        assert node.metrics().value("weft_domain_bytes_total", op=op) == expected


@pytest.mark.parametrize("transport", ["shm", "udp"])
def test_a_program_that_no_scrape_saw_still_counts(testbed, gateway, transport):
    holder = gateway if transport == "shm" else testbed.gateway()
    holder.ctl("create", "region", "default/default/r", "--size", "3MiB")
    for op in ("write", "read"):
        testbed.exercise(gateway, op, region=f"{holder.address}/default/default/r").result()
        metrics = gateway.metrics()
        assert metrics.value("weft_domain_bytes_total", op=op, transport=transport) == 3 << 20
    assert holder.metrics().value("weft_domain_registered_bytes") == 3 << 20


def test_transfers_count_under_the_gateway(gateway, remote):
    gateway.ctl("put", "-", "default/default/r", input="x" * 123_457)
    gateway.ctl("copy", "default/default/r", f"{remote.address}/default/default/r")
    for node, op in ((gateway, "read"), (remote, "write")):
        metrics, labels = node.metrics(), {"op": op, "transport": "udp"}
        assert metrics.value("weft_endpoint_bytes_total", endpoint="_gateway", **labels) == 123_457
        assert metrics.value("weft_domain_bytes_total", **labels) == 123_457


def test_a_counter_never_falls(gateway, connect):
    client = connect(gateway)
    uplink = client.memory()
    endpoint = client.open("e", uplink)
    assert "weft_endpoint_bytes_total" not in gateway.metrics().names()
    for written, reported in ((500, 500), (7, 500), (2**53 - 1, 2**53 - 1), (2**64 - 1, LARGEST)):
        set_bytes_sent(uplink, written)
        assert endpoint_and_domain_bytes(gateway) == (reported, reported)
    client.close_endpoint(endpoint).ok()
    set_bytes_sent(uplink, 9)
    client.open("e", uplink)
    assert endpoint_and_domain_bytes(gateway) == (9, LARGEST)


def test_a_provisioned_endpoint_keeps_its_series_until_deleted(gateway, connect):
    gateway.ctl("create", "endpoint", "default/default/e")
    client = connect(gateway)
    for total in (100, 200):
        uplink = client.memory()
        endpoint = client.open("e", uplink, Mode.PROVISIONED)
        set_bytes_sent(uplink, 100)
        assert endpoint_and_domain_bytes(gateway) == (total, total)
        client.close_endpoint(endpoint).ok()
        assert endpoint_and_domain_bytes(gateway) == (total, total)
    gateway.ctl("delete", "endpoint", "default/default/e")
    assert endpoint_and_domain_bytes(gateway) == (0, 200)


def test_a_restart_counts_nothing_twice(gateway, connect):
    old = connect(gateway)
    uplink = old.memory()
    endpoint = old.open("e", uplink)
    set_bytes_sent(uplink, 1000)
    gateway.restart()
    new = connect(gateway, domain=None)
    new.hello(ticket=old.ticket).ok()
    new.open("e", uplink, Mode.RESUME, endpoint)
    set_bytes_sent(uplink, 1005)
    assert endpoint_and_domain_bytes(gateway) == (1005, 5)


def test_totals_are_exact_while_endpoints_come_and_go_under_scrapes(gateway, connect):
    client = connect(gateway)
    uplink, doorbell = client.memory(), client.doorbell()
    set_bytes_sent(uplink, 3)

    def churn():
        for _ in range(1000):
            reply = client.try_open(fds=[uplink, doorbell]).ok()
            reply.take_string()
            client.close_endpoint(*reply.take("Q")).ok()

    totals = []
    with ThreadPoolExecutor() as pool:
        churning = pool.submit(churn)
        while not churning.done():
            totals.append(endpoint_and_domain_bytes(gateway)[1])
        churning.result()
    assert totals == sorted(totals)
    assert endpoint_and_domain_bytes(gateway) == (0, 3000)


def test_endpoints_beyond_the_cap_count_only_in_their_domain(gateway, connect):
    client = connect(gateway)
    uplink, doorbell = client.memory(), client.doorbell()
    set_bytes_sent(uplink, 1)
    for _ in range(4100):
        client.try_open(fds=[uplink, doorbell]).ok()
    assert endpoint_and_domain_bytes(gateway) == (4096, 4100)
    assert gateway.metrics().value("weft_unlisted_endpoints") == 4


def test_a_deleted_domain_loses_its_series(gateway):
    gateway.ctl("create", "domain", "default/brief")
    assert gateway.metrics().select("weft_domain_endpoints", domain="brief")
    gateway.ctl("delete", "domain", "default/brief")
    assert "brief" not in gateway.metrics().text


@pytest.fixture
def everything(testbed, gateway, remote, connect):
    """A scrape of a gateway that has something to say under every metric."""
    gateway.ctl("apply", "-f", "-", input=QUOTA)
    gateway.ctl("create", "region", "default/default/brief", "--size", "1MiB")
    refused = testbed.exercise(remote, "rma", region=f"{gateway.address}/default/default/brief")
    refused.expect_progress()
    gateway.ctl("delete", "region", "default/default/brief", "--force")
    refused.expect("error")
    stream(testbed, gateway, remote)
    wait_until(lambda: gateway.metrics().select("weft_domain_round_trip_seconds_count"), "a sample")
    testbed.exercise(gateway, "hold", name="stuck").expect("ready")
    testbed.exercise(gateway, "pending", peer="stuck")
    wait_until(lambda: gateway.metrics().select("weft_endpoint_stalled_seconds"), "a stall")
    client = connect(gateway)
    uplink = client.memory()
    client.open("failing", uplink)
    os.pwrite(uplink, struct.pack("<Q", 2), ERRORS_OFFSET + 8 * PEER_GONE)
    return gateway.metrics()


def labels_of(metrics, name):
    samples = metrics.select(name) or metrics.select(f"{name}_count")
    assert samples, f"{name} is not exported"
    return {label for sample in samples for label in sample.labels}


def test_promtool_accepts_the_scrape(everything, tool):
    result = LOCAL.run(tool("promtool"), "check", "metrics", input=everything.text)
    assert result.stdout + result.stderr == ""
    assert everything.value("weft_endpoint_errors_total", cause="peer_gone") == 2
    refusals = everything.value("weft_refused_accesses_total", target="region", cause="invalid_key")
    assert refusals == 1
    assert everything.value("weft_peer_up", transport="udp") == 1
    assert everything.value("weft_peer_rtt_seconds") > 0
    assert everything.value("weft_endpoint_relayed_bytes_total", direction="sent") >= 100_000
    assert everything.value("weft_link_bytes_total", direction="sent") >= 100_000
    assert everything.total("weft_rpc_duration_seconds_count", code="OK") > 0


def test_the_manual_lists_every_metric_and_label(everything):
    documented = {}
    for section in (ROOT / "docs/reference/metrics.md").read_text().split("\n## "):
        if section.startswith("With TLS"):
            continue  # test_security.py has a gateway with these.
        if section.startswith("With manifests"):
            continue  # And test_desired_state.py with these.
        if section.startswith("The device plugin"):
            continue  # The plugin serves these, and test_device_plugin.py compares them.
        common = re.search(r"Every series here has the labels?\s([^.]*)", section)
        for name, more in re.findall(r"^\| `(weft_\w+)` \|([^|]*)", section, re.MULTILINE):
            documented[name] = set(re.findall(r"`(\w+)`", more + (common[1] if common else "")))
    exported = re.findall(r"^# TYPE (\w+)", everything.text, re.MULTILINE)
    # Only a node with RDMA devices has these.
    documented = {name: labels for name, labels in documented.items() if "device" not in labels}
    assert documented == {name: labels_of(everything, name) for name in exported}
