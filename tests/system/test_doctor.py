"""weftctl doctor, on healthy and on broken nodes and networks."""

import json
import re
import signal
import tempfile

import pytest

from support import LOCAL, free_port
from support.efa import EfaModel, with_memlock
from support.efa_nodes import set_policy

CHECK_FAILED = 7


def doctor(gateway, *arguments):
    """The checks, once the exit code and the summary are seen to agree with them."""
    result = gateway.ctl("doctor", *arguments, "-o", "json", check=False)
    assert result.stdout, result.stderr
    report = json.loads(result.stdout)
    results = {check["result"] for check in report["checks"]}
    assert result.returncode == (CHECK_FAILED if "failed" in results else 0)
    assert report["result"] == next(r for r in ("failed", "warning", "ok") if r in results)
    for check in report["checks"]:
        assert ("fix" in check) == (check["result"] in ("warning", "failed")), check
    return report["checks"]


def named(checks, name, result=None):
    return [c for c in checks if c["name"] == name and result in (None, c["result"])]


def only(checks, name, result=None):
    (check,) = named(checks, name, result)
    return check


def failures(checks):
    return [check for check in checks if check["result"] == "failed"]


@pytest.fixture
def linked(testbed, network):
    """Two gateways in namespaces of their own."""
    return [testbed.gateway("--devices", "none", host=end, ip=end.ipv4) for end in network.pair()]


@pytest.fixture
def model(testbed, seed):
    return EfaModel(testbed.directory / "efa", seed)


def test_a_node_without_rdma_passes_until_its_policy_asks_for_efa(efa_nodes):
    gateway = efa_nodes.start(devices=0).gateway
    checks = doctor(gateway)
    assert "udp is the only link" in only(checks, "devices", "warning")["detail"]
    assert only(checks, "memlock", "skipped") and only(checks, "mtu", "ok")["subject"] == "lo"
    assert failures(checks) == []

    set_policy(gateway, "shm,efa")

    assert "no usable EFA device" in only(doctor(gateway), "links", "failed")["detail"]


def test_regions_on_a_disk_are_reported_where_devices_could_read(testbed, efa_nodes):
    in_memory = efa_nodes.start().gateway
    with tempfile.TemporaryDirectory(dir="/var/tmp") as on_a_disk:
        checks = doctor(efa_nodes.start("--region-dir", on_a_disk).gateway)

    assert only(doctor(in_memory), "region-dir", "ok")
    assert "tmpfs" in only(checks, "region-dir", "warning")["fix"]
    assert only(doctor(testbed.gateway()), "region-dir", "skipped")


def test_healthy_efa_nodes_pass_in_both_directions(efa_nodes):
    a, b = (efa_nodes.start(devices=8, other_devices=2).gateway for _ in range(2))

    checks = doctor(a, b.address)

    assert failures(checks) == []
    assert only(checks, "devices", "ok")["subject"] == "8 devices"
    assert len(named(checks, "devices", "warning")) == 2
    assert only(checks, "device-files", "ok") and only(checks, "huge-pages")
    assert {check["subject"] for check in named(checks, "probe", "ok")} == {
        f"{path} {source.address} -> {target.address}"
        for path in ("efa rdmap79s0", "efa rdmap80s0", "udp")
        for source, target in ((a, b), (b, a))
    }
    assert "over efa with RDMA read" in only(checks, "connection", "ok")["detail"]


def test_a_node_whose_only_devices_are_down_fails(efa_nodes):
    checks = doctor(efa_nodes.start(devices=0, other_devices=1).gateway)

    assert "bring its link up" in only(checks, "devices", "failed")["detail"]


def test_a_silent_efa_direction_is_named_with_its_fix_and_the_fallback_shows(efa_nodes):
    a, b = efa_nodes.start(), efa_nodes.start()
    b.efa.silence(a.efa)

    checks = doctor(a.gateway, b.gateway.address)

    silent = only(checks, "probe", "failed")
    assert silent["subject"] == f"efa rdmap79s0 {b.gateway.address} -> {a.gateway.address}"
    assert "security group" in silent["fix"] and "availability zone" in silent["fix"]
    assert "over udp" in only(checks, "connection", "warning")["detail"]
    assert "as a fallback: efa" in a.gateway.ctl("ping", b.gateway.address, "-c", 1).stdout
    assert re.search(r"udp .* efa: ", a.gateway.ctl("list", "peers").stdout)


def test_another_zone_is_named(efa_nodes):
    a, b = (efa_nodes.start(policy="shm,efa", zone=zone).gateway for zone in (0, 1))

    checks = doctor(a, b.address)

    assert "availability zone" in str(only(checks, "probe", "failed"))
    assert only(checks, "connection", "failed")


def test_policies_with_no_link_in_common_fail(efa_nodes):
    a, b = (efa_nodes.start(policy=policy).gateway for policy in ("shm,efa", "shm,udp"))

    assert "link in common" in only(doctor(a, b.address), "probe", "failed")["fix"]


@pytest.mark.parametrize(("limit", "result"), [(64 << 10, "failed"), (4 << 20, "warning")])
def test_a_low_memlock_limit_is_named_with_its_fix(testbed, model, limit, result):
    gateway = testbed.gateway(host=model.instance(with_memlock(limit), memlock="rlimit").host)

    checks = doctor(gateway)

    memlock = only(checks, "memlock", result)
    assert re.search(r"RLIMIT_MEMLOCK is (64.0 KiB|4.0 MiB)", memlock["detail"])
    assert "LimitMEMLOCK=infinity" in memlock["fix"]
    assert bool(named(checks, "links", "failed")) == (result == "failed")


def sandboxed_gateway(testbed, tool, model, devices, files):
    """A gateway that finds `files` in place of the kernel's /sys, and an empty /dev."""
    for name, text in files.items():
        path = testbed.directory / "sys" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    mounts = ("--bind", "/", "/", "--dev", "/dev", "--bind", testbed.directory / "sys", "/sys")
    sandbox = LOCAL.within(tool("bwrap"), *mounts)
    if (attempt := sandbox.run("true", check=False)).returncode != 0:
        pytest.skip(f"bwrap cannot make a sandbox: {attempt.stderr.strip()}")
    return testbed.gateway(host=model.instance(sandbox, devices=devices).host)


def test_an_efa_that_the_container_was_not_given_fails(testbed, tool, model):
    files = {
        "bus/pci/devices/0000:4f:00.0/vendor": "0x1d0f",
        "bus/pci/devices/0000:4f:00.0/device": "0xefa1",
        "class/infiniband_verbs/uverbs0/ibdev": "rdmap79s0",
    }

    checks = doctor(sandboxed_gateway(testbed, tool, model, 0, files))

    assert "on the PCI bus" in only(checks, "devices", "failed")["detail"]
    missing = only(checks, "device-files", "failed")
    assert missing["subject"] == "/dev/infiniband/uverbs0"
    assert "vpc.amazonaws.com/efa" in missing["fix"]


@pytest.mark.parametrize(
    ("modes", "result"), [("always [madvise] never", "ok"), ("always madvise [never]", "warning")]
)
def test_huge_pages_are_checked(testbed, tool, model, modes, result):
    files = {"kernel/mm/transparent_hugepage/enabled": modes}

    assert only(doctor(sandboxed_gateway(testbed, tool, model, 1, files)), "huge-pages", result)


def test_a_healthy_network_with_an_ordinary_mtu_has_no_warning(linked):
    a, b = linked

    checks = doctor(a, b.address)

    assert "its MTU is 1500" in only(checks, "mtu", "ok")["detail"]
    assert [check["result"] for check in named(checks, "probe")] == ["skipped"] * 2 + ["ok"] * 2


def test_a_small_interface_mtu_is_a_warning(linked):
    linked[0].host.set_mtu(1300)

    assert "ip link set eth0" in only(doctor(linked[0]), "mtu", "warning")["fix"]


@pytest.mark.parametrize("deaf", [0, 1], ids=["inbound", "outbound"])
def test_a_firewall_in_one_direction_is_named(linked, deaf):
    source, target = linked[1 - deaf], linked[deaf]
    target.host.drop("meta l4proto udp")

    checks = doctor(linked[0], linked[1].address, "--timeout", "10s")

    assert only(checks, "peer", "ok")
    blocked = only(checks, "probe", "failed")
    assert blocked["subject"] == f"udp {source.address} -> {target.address}"
    assert f"allow UDP from {source.address} to {target.address}" in blocked["fix"]
    assert only(checks, "probe", "ok")["subject"] == f"udp {target.address} -> {source.address}"
    table = linked[0].ctl("doctor", linked[1].address, check=False)
    assert table.returncode == CHECK_FAILED
    assert re.search(rf"probe +failed +{blocked['subject']} +no datagram arrives", table.stdout)
    assert f"Fix: {blocked['fix']}" in table.stdout
    assert "checks failed" in table.stderr

    target.host.stop_dropping()

    assert failures(doctor(linked[0], linked[1].address)) == []


def test_a_path_that_drops_only_large_datagrams_is_a_warning(linked):
    a, b = linked
    b.host.drop("udp length > 1300")

    checks = doctor(a, b.address)

    large = only(checks, "probe", "warning")
    assert large["subject"] == f"udp {a.address} -> {b.address}"
    assert "1472 bytes" in large["detail"] and "MTU" in large["fix"]
    assert failures(checks) == []


def test_a_peer_that_does_not_answer_fails_beside_the_nodes_own_checks(gateway, remote):
    remote.process.send_signal(signal.SIGSTOP)

    for address in (f"127.0.0.1:{free_port()}", remote.address):
        checks = doctor(gateway, address)

        assert "TCP port" in only(checks, "peer", "failed")["fix"]
        assert only(checks, "mtu")


def test_a_peer_without_the_fabric_fails(gateway, remote):
    gateway.ctl("create", "fabric", "ml")

    assert "--secret-file" in only(doctor(gateway, remote.address, "--fabric", "ml"), "peer")["fix"]


def test_the_gateway_itself_is_no_peer(gateway):
    assert only(doctor(gateway, gateway.address), "peer", "warning")


@pytest.mark.parametrize(
    ("arguments", "code"), [([""], 2), (["a b:1"], 2), (["-o", "name"], 2), (["--fabric", "no"], 3)]
)
def test_bad_input_is_told_apart_from_a_failed_check(gateway, arguments, code):
    result = gateway.ctl("doctor", *arguments, check=False)

    assert (result.returncode, result.stdout) == (code, "")
