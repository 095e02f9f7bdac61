"""`weftctl bench`: what it reports, what bounds it, and that it leaves nothing behind."""

import contextlib
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from support import BIN_DIR, LOCAL, ROOT, wait_until
from support.holdings import holdings

QUICK = ("--duration", "10ms")
ENDLESS = ("--sizes", "8", "--duration", "100s")


def children(gateway):
    """Its child processes, those that have ended but are not reaped too."""
    found = []
    for status in (Path("/proc", pid, "status") for pid in os.listdir("/proc") if pid.isdigit()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if f"\nPPid:\t{gateway.process.pid}\n" in status.read_text():
                found.append(int(status.parent.name))
    return found


def has_ended(pid):
    try:
        return "\nState:\tZ" in Path(f"/proc/{pid}/status").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return True


def temporary_domains(gateway):
    listed = gateway.ctl_json("list", "domains", "-l", "weft/temporary=benchmark")
    return [domain["name"] for domain in listed]


def await_clean(*gateways):
    for gateway in gateways:

        def is_clean(gateway=gateway):
            kept = [children(gateway), temporary_domains(gateway), *holdings(gateway).values()]
            return not any(kept)

        wait_until(is_clean, f"{gateway.address} to hold nothing of the benchmark")


def start_endless(testbed, gateway, remote=None):
    """Returns weftctl and the ends' pids, once messages flow."""
    peer = [remote.address] if remote else []
    command = [BIN_DIR / "weftctl", "--gateway", gateway.address, "bench", *peer, *ENDLESS]
    weftctl = testbed.spawn(command, gateway.env)

    def flows():
        assert weftctl.running, weftctl.log()
        return gateway.metrics().total("weft_domain_operations_total", op="receive") > 1000

    wait_until(flows, "the benchmark to run")
    ends = children(gateway) + (children(remote) if remote else [])
    assert len(ends) == 2
    return weftctl, ends


def check_results(report, sizes, transport):
    assert [result["size_bytes"] for result in report["results"]] == sizes
    for result in report["results"]:
        assert result["transport"] == transport
        assert result["verified_messages"] >= 8
        latency, stream = result["latency"], result["stream"]
        names = ("min", "p50", "p90", "p99", "p999", "max")
        times = [latency[f"{name}_nanoseconds"] for name in names]
        assert times == sorted(times)
        assert 0 < times[0] <= latency["mean_nanoseconds"] <= times[-1]
        assert latency["round_trips"] > 0
        assert stream["messages"] > 0
        rate = stream["bytes_per_second"] / result["size_bytes"]
        assert stream["messages_per_second"] == pytest.approx(rate, abs=1)


@pytest.mark.parametrize("memory", [(), ("--regions",)])
@pytest.mark.parametrize("where", ["within", "between"])
def test_it_measures_every_size_and_names_the_transport(testbed, gateway, where, memory):
    other = testbed.gateway() if where == "between" else gateway
    peer = [other.address] if where == "between" else []
    report = gateway.ctl_json("bench", *peer, *memory, *QUICK, "--sizes", "1,8KiB..20000,1MiB")
    check_results(report, [1, 8192, 16384, 20000, 1 << 20], "udp" if peer else "shm")
    assert (report["address"], report["peer_address"]) == (gateway.address, other.address)
    assert report["use_regions"] == bool(memory)
    for each in (gateway, other):
        assert (children(each), temporary_domains(each)) == ([], [])
    await_clean(gateway, other)


def test_the_table_has_the_default_sizes(gateway):
    lines = gateway.ctl("bench", *QUICK).stdout.splitlines()
    assert lines[0].split()[:3] == ["SIZE", "TRANSPORT", "P50"]
    rows = [line.split()[:2] for line in lines[1:5]]
    assert rows == [[size, "shm"] for size in ("8", "4KiB", "64KiB", "1MiB")]
    assert f"within {gateway.address}" in lines[5]


def test_the_gateway_may_be_its_own_peer_with_the_largest_size(gateway):
    report = gateway.ctl_json("bench", gateway.address, *QUICK, "--sizes", "16MiB")
    check_results(report, [16 << 20], "shm")


def test_many_gateways_each_measure_their_node(gateway, remote):
    addresses = [gateway.address, remote.address]
    command = [BIN_DIR / "weftctl", "--gateways", ",".join(addresses), "bench", *QUICK]
    table = LOCAL.run(*command, "--sizes", "8").stdout
    rows = [line.split()[:3] for line in table.splitlines()]
    assert all([address, "8", "shm"] in rows for address in addresses)


def test_it_runs_over_efa(efa_nodes):
    one, other = (efa_nodes.start(policy="shm,efa").gateway for _ in range(2))
    report = one.ctl_json("bench", other.address, *QUICK, "--sizes", "8,1MiB")
    check_results(report, [8, 1 << 20], "efa")


def test_it_outlasts_the_timeout_for_an_answer(gateway):
    gateway.ctl("--timeout", "100ms", "bench", "--sizes", "8", "--duration", "200ms")


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["--sizes", "0"], 2, "at least 1 byte"),
        (["--sizes", "8,"], 2, "--sizes"),
        (["--sizes", "1MiB..8"], 2, "smaller size first"),
        (["--sizes", "17MiB"], 2, "1 byte to 16MiB"),
        (["--sizes", "1..1MiB,1..1MiB"], 2, "at most 32"),
        (["--duration", "0"], 2, "duration: use 10ms"),
        (["--duration", "1m"], 2, "the limit is 5m"),
        (["-o", "name"], 2, "table, json or yaml"),
        ([""], 2, "it is empty"),
        (["--fabric", "nope"], 3, "nope does not exist"),
    ],
)
def test_bad_input_is_refused(gateway, arguments, code, words):
    result = gateway.ctl("bench", *arguments, check=False)
    assert (result.returncode, result.stdout) == (code, "")
    assert words in result.stderr


def test_quotas_bind_it_on_both_nodes(gateway, remote):
    gateway.ctl("update", "fabric", "default", "--max-endpoints", "1")
    remote.ctl("update", "fabric", "default", "--max-registered", "1MiB")
    within = gateway.ctl("bench", *QUICK, check=False)
    assert (within.returncode, "max_endpoints" in within.stderr) == (6, True), within.stderr
    between = gateway.ctl("bench", remote.address, "--regions", *QUICK, check=False)
    assert between.returncode == 6
    assert f"gateway {remote.address}" in between.stderr
    assert "max_registered_bytes" in between.stderr
    await_clean(gateway, remote)


def test_a_gateway_takes_one_at_a_time_and_nothing_can_be_provisioned_in_it(
    testbed, gateway, remote
):
    start_endless(testbed, gateway)
    for refused in (
        gateway.ctl("bench", *QUICK, check=False),
        remote.ctl("bench", gateway.address, *QUICK, check=False),
    ):
        assert refused.returncode == 6
        assert "another benchmark is running" in refused.stderr
    [domain] = temporary_domains(gateway)
    refused = gateway.ctl("create", "endpoint", f"{domain}/endpoints/e", check=False)
    assert (refused.returncode, "is temporary" in refused.stderr) == (4, True)
    stranger = testbed.exercise(gateway, "hold", domain=f"default/{domain.split('/')[-1]}")
    assert stranger.expect("error")["code"] == "permission_denied"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_it_ends_with_weftctl(testbed, gateway, remote, number):
    weftctl, _ = start_endless(testbed, gateway, remote)
    weftctl.send_signal(number)
    await_clean(gateway, remote)
    gateway.ctl("bench", remote.address, *QUICK, "--sizes", "8")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("victim", ["leader", "host"])
def test_it_ends_with_either_gateway(testbed, gateway, remote, victim, number):
    weftctl, ends = start_endless(testbed, gateway, remote)
    stopped = gateway if victim == "leader" else remote
    # Not to its process group, which has the end in it too.
    os.kill(stopped.process.pid, number)
    assert stopped.process.wait() == (0 if number == signal.SIGTERM else -number)
    assert weftctl.wait() != 0
    wait_until(lambda: all(map(has_ended, ends)), "the ends to end")
    stopped.start()
    await_clean(gateway, remote)


@pytest.mark.parametrize("victim", [0, 1])
def test_the_death_of_an_end_is_reported_and_harms_no_gateway(testbed, gateway, remote, victim):
    weftctl, ends = start_endless(testbed, gateway, remote)
    os.kill(ends[victim], signal.SIGKILL)
    assert weftctl.wait() == 1
    assert "ended by signal 9" in weftctl.log()
    await_clean(gateway, remote)


def test_deleting_the_fabric_ends_it(testbed, gateway):
    weftctl, _ = start_endless(testbed, gateway)
    gateway.ctl("delete", "fabric", "default", "--force")
    assert weftctl.wait() == 4, weftctl.log()
    await_clean(gateway)


def test_a_missing_program_is_named(testbed):
    gateway = testbed.gateway(start=False)
    alone = shutil.copy(BIN_DIR / "weftd", testbed.directory)
    command = [alone, *gateway.command()[1:]]
    gateway.command = lambda: command
    gateway.start()
    result = gateway.ctl("bench", check=False)
    assert (result.returncode, "install it beside weftd" in result.stderr) == (4, True)
    await_clean(gateway)


def secure_gateway(testbed, *flags, secret="a secret of the test"):
    gateway = testbed.secure_gateway(*flags)
    gateway.ctl("create", "fabric", "ml", "--secret-file", "-", input=secret)
    return gateway


def bench_as(user, gateway, *peer):
    arguments = ("--context", user, "bench", *peer, "--fabric", "ml", "--sizes", "8", *QUICK)
    return gateway.ctl(*arguments, "-o", "json", check=False)


def test_over_tls_it_is_for_the_owner_and_is_audited(testbed):
    one, other = (secure_gateway(testbed, "--allow-peer", "127.0.0.1") for _ in range(2))
    check_results(json.loads(bench_as("owner-ml", one, other.address).stdout), [8], "udp")
    for gateway, method in ((one, "RunBenchmark"), (other, "HostBenchmark")):
        assert f'"method":"{method}","resource":"fabrics/ml"' in gateway.log()
    for user in ("viewer", "owner-web"):
        refused = bench_as(user, one)
        assert (refused.returncode, "may not call RunBenchmark" in refused.stderr) == (8, True)


def test_a_peer_needs_the_secret_and_both_allow_lists(testbed):
    one = secure_gateway(testbed, "--allow-peer", "127.0.0.1")
    closed = secure_gateway(testbed)
    stranger = secure_gateway(testbed, "--allow-peer", "127.0.0.1", secret="another secret")
    for caller, peer, words in (
        (one, stranger, "another secret"),
        (closed, one, "allow-list"),
        (one, closed, "allow-list"),
    ):
        refused = bench_as("admin", caller, peer.address)
        assert refused.returncode != 0
        assert words in refused.stderr
        assert "HostBenchmark" not in peer.log()


def test_a_gateway_hosts_only_for_a_gateway_with_a_proof(testbed, tool):
    gateway = secure_gateway(testbed, "--allow-peer", "127.0.0.1")
    for holder, words in (("admin", "peers only with gateways"), ("gateway/tls", "another secret")):
        stem = testbed.pki.directory / holder
        refused = LOCAL.run(
            *(tool("grpcurl"), "-cacert", testbed.pki.ca, "-cert", f"{stem}.crt"),
            *("-key", f"{stem}.key", "-import-path", ROOT / "api/proto"),
            *("-proto", "weft/v1/performance.proto", "-d", '{"fabric": "ml", "version": 1}'),
            *(gateway.address, "weft.v1.BenchmarkPeerService/HostBenchmark"),
            check=False,
        )
        assert "PermissionDenied" in refused.stderr
        assert words in refused.stderr
