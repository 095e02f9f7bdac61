"""With no quota set, no fabric takes the last of anything, and every refusal is on record."""

import contextlib
import itertools
import os
import signal
import socket
import struct

import pytest

from support import LOCAL, TIMEOUT, wait_until
from support.attach_client import COUNTERS_OFFSET, PAGE, Code, Mode, Type
from support.holdings import descriptors

GREEDY, MODEST = "default/default", "modest/d"
MIB = 1 << 20


def add_modest(gateway, *flags):
    gateway.ctl("create", "fabric", "modest", *flags)
    gateway.ctl("create", "domain", MODEST)
    return gateway


def limited(testbed, limit):
    return testbed.gateway(host=LOCAL.within("prlimit", limit))


def until_refused(attempt, most=5000):
    """Calls attempt(number) until it is refused. Returns how often it was not, and the refusal."""
    for number in range(most):
        if (reply := attempt(number)).code != Code.OK:
            assert reply.code == Code.RESOURCE_EXHAUSTED, reply.text
            return number, reply.text
    pytest.fail("it was never refused")


def create_region(gateway, name, size, *flags):
    return gateway.ctl("create", "region", name, "--size", size, *flags, check=False)


def shared(gateway, name, *flags):
    rows = gateway.ctl_json(*flags, "get", "node")["shared_resources"]
    return next(row for row in rows if row["name"] == name)


def test_a_lone_fabric_may_use_all_and_a_late_one_gets_what_it_frees(testbed):
    gateway = testbed.gateway("--region-budget", "8MiB")
    for name in "abcd":
        assert create_region(gateway, f"{GREEDY}/{name}", "2MiB").returncode == 0
    add_modest(gateway)
    assert "8.0 MiB held by others" in create_region(gateway, f"{MODEST}/r", "2MiB").stderr
    gateway.ctl("delete", "region", f"{GREEDY}/a")
    assert "kept for other fabrics" in create_region(gateway, f"{GREEDY}/a", "2MiB").stderr
    assert create_region(gateway, f"{MODEST}/r", "2MiB").returncode == 0


def test_the_region_budget_keeps_a_reserve_by_weight(testbed):
    gateway = add_modest(testbed.gateway("--region-budget", "8MiB"))
    refusal = create_region(gateway, f"{GREEDY}/r", "7MiB")
    assert refusal.returncode == 6
    for words in ("fabric default", "share is 6.0 MiB of 8.0 MiB", "--region-budget", "weight"):
        assert words in refusal.stderr
    gateway.ctl("update", "fabric", "default", "--weight", 300)
    assert create_region(gateway, f"{GREEDY}/r", "7MiB", "--retain").returncode == 0
    gateway.restart()
    assert create_region(gateway, f"{GREEDY}/more", "4KiB").returncode == 6
    assert create_region(gateway, f"{MODEST}/r", "1MiB").returncode == 0

    budget = shared(gateway, "region_budget_bytes")
    assert (budget["capacity"], budget["used"]) == (8 * MIB, 8 * MIB)
    assert budget["used_by_fabric"] == {"default": 7 * MIB, "modest": MIB}
    assert "region_budget_bytes" in gateway.ctl("get", "node").stdout
    assert "default=7" in gateway.ctl("list", "shares").stdout
    metrics = gateway.metrics()
    assert metrics.value("weft_shared_capacity", resource="region_budget_bytes") == 8 * MIB
    assert metrics.value("weft_shared_used", fabric="modest", resource="region_budget_bytes") == MIB


def test_an_owner_is_not_shown_what_other_fabrics_hold(testbed):
    gateway = testbed.secure_gateway()
    for fabric in ("ml", "secret"):
        gateway.ctl("create", "fabric", fabric)
        gateway.ctl("create", "domain", f"{fabric}/d")
    stored = shared(gateway, "stored_resources", "--context", "owner-ml")
    assert (stored["used"], stored["used_by_fabric"]) == (2, {"ml": 1})


def test_one_fabric_cannot_take_every_attachment(testbed, connect):
    gateway = add_modest(testbed.gateway("--max-attachments", 8))
    taken, refusal = until_refused(lambda _: connect(gateway, domain=None).hello(GREEDY))
    connect(gateway, MODEST)
    connect(gateway, MODEST)
    assert (taken, "--max-attachments" in refusal) == (6, True)


@pytest.mark.parametrize("thing", ["programs", "endpoints", "regions"])
def test_one_fabric_cannot_take_every_descriptor(testbed, connect, thing):
    gateway = add_modest(limited(testbed, "--nofile=256"))
    greedy = connect(gateway)
    _, refusal = until_refused(
        {
            "programs": lambda _: connect(gateway, domain=None).hello(GREEDY),
            "endpoints": lambda _: greedy.try_open(),
            "regions": lambda _: greedy.create_region(""),
        }[thing]
    )
    modest = connect(gateway, MODEST)
    modest.open()
    modest.create_region("r").ok()
    assert create_region(gateway, f"{MODEST}/provisioned", "4KiB").returncode == 0
    assert "RLIMIT_NOFILE" in refusal


def test_one_fabric_cannot_take_all_the_address_space(gateway, connect):
    add_modest(gateway)
    greedy = connect(gateway)
    for size in (
        1 << 42,
        1 << 37,
        1 << 32,
    ):  # They have no pages, and so cost their program nothing.
        _, refusal = until_refused(lambda _, size=size: greedy.create_region("", size))
    connect(gateway, MODEST).create_region("r", 1 << 32).ok()
    assert "address space" in refusal


def test_what_a_program_held_is_free_once_it_has_gone(gateway, connect):
    def used():
        rows = gateway.ctl_json("get", "node")["shared_resources"]
        return {row["name"]: row["used"] for row in rows if "series" not in row["name"]}

    before = used()
    client = connect(gateway)
    client.introduce(client.open(), client.open()).ok()
    client.create_region("r").ok()
    assert used()["descriptors"] > before["descriptors"]
    client.close()
    wait_until(lambda: used() == before, "the shares to be given back")


@pytest.mark.parametrize("taker", [GREEDY, MODEST])
def test_a_reservation_keeps_its_descriptors_across_a_restart(testbed, connect, taker):
    gateway = add_modest(limited(testbed, "--nofile=256"))
    away = connect(gateway, MODEST)
    uplinks = [away.memory() for _ in range(15)]
    endpoints = [away.open(uplink=uplink) for uplink in uplinks]
    memory = away.memory(2 * PAGE)
    reply = away.create_region("r", memory=memory).ok()
    reply.take_string()
    (key,) = reply.take("Q")
    gateway.restart()

    other = connect(gateway, taker)
    until_refused(lambda _: other.create_region(""))

    back = connect(gateway, domain=None)
    back.hello(MODEST, away.ticket).ok()
    back.create_region("r", memory=memory, resume_key=key).ok()
    for uplink, endpoint in zip(uplinks, endpoints, strict=True):
        assert back.open(uplink=uplink, mode=Mode.RESUME, resume_id=endpoint) == endpoint


def test_a_stopped_program_gets_its_endpoint_back_from_a_gateway_at_its_limit(testbed, connect):
    gateway = add_modest(limited(testbed, "--nofile=256"))
    program = testbed.exercise(gateway, "hold", name="e", region="r", region_size=PAGE)
    program.expect("ready")
    program.send_signal(signal.SIGSTOP)
    gateway.restart(signal.SIGKILL)
    other = connect(gateway, MODEST)
    until_refused(lambda _: other.create_region(""))

    program.send_signal(signal.SIGCONT)

    def states():
        return [endpoint["state"] for endpoint in gateway.ctl_json("list", "endpoints")]

    wait_until(lambda: states() == ["attached"], "the endpoint to be back")
    assert gateway.ctl("cat", f"{GREEDY}/r", text=False).stdout


def test_connections_that_say_nothing_keep_no_program_out(testbed, connect):
    gateway = limited(testbed, "--nofile=256")
    with contextlib.ExitStack() as stack:
        for _ in range(300):
            connect(gateway, domain=None)
        for host in range(300):
            address = ("127.0.0.1", gateway.port)
            source = (f"127.0.0.{2 + host % 8}", 0)
            stack.enter_context(socket.create_connection(address, TIMEOUT, source))
        client = connect(gateway)
        for _ in range(40):
            client.open()


def test_requests_beyond_the_room_for_their_descriptors_wait(testbed, connect):
    gateway = limited(testbed, "--nofile=128")
    clients = [connect(gateway) for _ in range(20)]
    fields = struct.pack("<HQBBQ", 0, PAGE, 3, 3, 0)
    for client, _ in itertools.product(clients, range(4)):
        client.send(Type.CREATE_REGION, fields, [client.memory(2 * PAGE)])
    replies = [client.receive() for client in clients for _ in range(4)]
    refusals = [reply.text for reply in replies if reply.code != Code.OK]
    assert 0 < len(refusals) < len(replies)
    assert [text for text in refusals if "its share" not in text] == []


def test_programs_that_do_not_read_leave_other_fabrics_their_introductions(testbed, connect):
    # The kernel lets a privileged process have any number of descriptors in flight.
    unprivileged = ("setpriv", "--bounding-set=-all") if os.getuid() == 0 else ()
    host = LOCAL.within("prlimit", "--nofile=256", *unprivileged)
    gateway = add_modest(testbed.gateway(host=host))
    asker = connect(gateway)
    own = asker.open()
    for stopped in [connect(gateway).open() for _ in range(6)]:
        for _ in range(100):
            if asker.introduce(own, stopped).code != Code.OK:
                break
    modest = connect(gateway, MODEST)
    modest.introduce(modest.open(), modest.open()).ok()


def test_the_gateway_allocates_no_page_of_a_programs_ring(testbed, gateway, remote):
    receiver = testbed.exercise(gateway, "hold", name="busy")
    receiver.expect("ready")
    (uplink,) = (link for link, target in descriptors(receiver).items() if "weft-uplink" in target)
    allocated = uplink.stat().st_blocks

    peer = f"{gateway.address}/{GREEDY}/busy"
    for sender in [
        testbed.exercise(remote, "pending", peer=peer, max_size=8000) for _ in range(20)
    ]:
        sender.expect("posted")
    wait_until(
        lambda: gateway.metrics().total("weft_link_bytes_total", direction="received") > 20 * 8000,
        "the messages to reach the gateway",
    )

    assert gateway.metrics().total("weft_endpoint_relayed_bytes_total", direction="received") > 0
    assert uplink.stat().st_blocks == allocated


def test_many_domains_have_bounded_series_and_leave_others_theirs(gateway, connect):
    add_modest(gateway)
    manifest = "\n---\n".join(f"{{kind: Domain, name: default/d{n:03}}}" for n in range(300))
    gateway.ctl("apply", "-f", "-", input=manifest)
    metrics = gateway.metrics()
    listed = {sample.labels["domain"] for sample in metrics.select("weft_domain_endpoints")}
    assert (len(listed), "d" in listed, "d299" in listed) == (256, True, False)
    assert metrics.value("weft_unlisted_domains") == 302 - 256

    client = connect(gateway, "default/d299")
    uplink = client.memory()
    client.open(uplink=uplink)
    os.pwrite(uplink, struct.pack("<QQ", 1, 7), COUNTERS_OFFSET)  # One send of 7 bytes.
    assert gateway.metrics().total("weft_domain_bytes_total", domain="_other") == 7
    gateway.ctl("delete", "domain", "default/d299", "--force")
    assert gateway.metrics().total("weft_domain_bytes_total", domain="_other") == 7


def test_many_endpoints_leave_other_fabrics_their_series(gateway, connect):
    greedy = connect(gateway)
    fds = [greedy.memory(), greedy.doorbell()]
    for _ in range(4096):
        greedy.try_open(fds=fds).ok()
    connect(add_modest(gateway), MODEST).open("e")
    metrics = gateway.metrics()
    assert metrics.select("weft_endpoint_peers", fabric="modest")
    assert metrics.value("weft_unlisted_endpoints") == 1


def test_refused_attaches_are_logged_at_a_bounded_rate_and_counted(testbed, gateway, connect):
    token = testbed.directory / "token"
    token.write_text("the-right-token-of-this-domain")
    add_modest(gateway)
    gateway.ctl("create", "domain", "modest/locked", "--attach-token-file", token)
    client = connect(gateway, domain=None)
    for number in range(200):
        assert client.hello(f"guess-{number}/d").code != Code.OK
    assert client.hello("modest/locked", token="a-wrong-token").code == Code.PERMISSION_DENIED
    assert client.hello("modest/locked").code == Code.PERMISSION_DENIED
    assert client.hello("modest/missing").code != Code.OK

    wait_until(lambda: "modest/missing, which does not exist" in gateway.log(), "the log")
    log = gateway.log()
    assert f"user id {os.getuid()} may not attach to domain modest/locked: its token" in log
    assert "modest/locked: it has no token" in log
    assert 0 < log.count("guess-") < 20
    assert "a-wrong-token" not in log
    metrics = gateway.metrics()
    refusals = metrics.select("weft_refusals_total")
    assert {(s.labels["fabric"], s.labels["cause"]): s.value for s in refusals if s.value} == {
        ("", "unknown_domain"): 200,
        ("modest", "token"): 1,
        ("modest", "user"): 1,
        ("modest", "unknown_domain"): 1,
    }
    assert "guess-" not in metrics.text


def test_a_passed_quota_or_share_is_logged_and_counted_once(testbed, connect):
    gateway = add_modest(testbed.gateway("--region-budget", "8MiB"), "--max-endpoints", 1)
    client = connect(gateway, MODEST)
    client.open()
    assert client.try_open().code == Code.RESOURCE_EXHAUSTED
    assert create_region(gateway, f"{MODEST}/r", "9MiB").returncode == 6

    wait_until(lambda: "--region-budget" in gateway.log(), "the log")
    assert gateway.log().count("fabric modest has reached its quota of 1 endpoints") == 1
    refusals = gateway.metrics().select("weft_refusals_total", fabric="modest")
    assert {(s.labels["check"], s.labels["cause"]): s.value for s in refusals if s.value} == {
        ("quota", "endpoints"): 1,
        ("share", "region_budget_bytes"): 1,
    }
