"""What a gateway's restart does to waiting programs, counters, stored state and retained bytes."""

import contextlib
import itertools
import random
import signal
import sqlite3
import threading
import time

import pytest

from support import BIN_DIR, ROOT, wait_until
from support.traffic import MIB, start_traffic

REGION = "default/default/r"
FORMAT_1 = ROOT / "tests/unit/resources/format_1.sql"


def put(gateway, content, name=REGION):
    gateway.ctl("put", "-", name, input=content, text=False)


def cat(gateway, *flags, name=REGION):
    return gateway.ctl("cat", name, *flags, text=False).stdout


def state(gateway):
    return gateway.ctl_json("get", "region", REGION)["state"]


def assert_never_served(testbed, gateway, remote, words):
    """By name, to weftctl, to transfers and to programs on either node."""
    name = f"{gateway.address}/{REGION}"
    for node, command in ((gateway, ("cat", REGION)), (remote, ("copy", name, f"{REGION}2"))):
        refused = node.ctl(*command, check=False)
        assert (refused.returncode != 0, words in refused.stderr) == (True, True), refused.stderr
    for node in (gateway, remote):
        error = testbed.exercise(node, "read", region=name).expect("error")
        assert (error["code"], words in error["message"]) == ("data_loss", True), error


def test_programs_may_start_before_their_gateways(testbed, seed):
    near, far = testbed.gateway(start=False), testbed.gateway(start=False)
    flags = {"seed": seed, "count": 100}
    receiver = testbed.exercise(far, "receive", name="e", **flags)
    sender = testbed.exercise(near, "send", peer=f"{far.address}/default/default/e", **flags)

    near.start()
    sender.expect("ready")
    assert receiver.running and receiver.events("ready") == []
    far.start()

    assert sender.result()["bytes"] == receiver.result()["bytes"]


def test_an_announced_restart_is_waited_out_beyond_the_peer_timeout(testbed, gateway, remote, seed):
    for node in (gateway, remote):
        node.ctl("update", "fabric", "default", "--peer-timeout", "1s")
    ends = ((gateway, remote), (remote, gateway))
    flows = [
        start_traffic(testbed, kind, *pair, seed) for kind in ("large", "lent") for pair in ends
    ]
    for flow in flows:
        flow.active.expect_progress()

    gateway.stop()
    time.sleep(2.5)  # The length of the gap is what is tested.
    gateway.start()

    for flow in flows:
        flow.active.expect_progress()
    for flow in flows:
        assert flow.stop().get("unknown", 0) == 0


def test_a_restart_that_outlasts_its_grace_fails_operations_until_it_ends(
    testbed, gateway, remote, seed
):
    for node in (gateway, remote):
        node.ctl("update", "fabric", "default", "--restart-grace", "500ms")
    outward = start_traffic(testbed, "lent", gateway, remote, seed, persist=True)
    inward = start_traffic(testbed, "lent", remote, gateway, seed, persist=True)
    for flow in (outward, inward):
        flow.active.expect_progress()

    gateway.stop()

    assert outward.active.expect("failure", timeout=20)["code"] == "gateway_unavailable"
    failure = inward.active.expect("failure", timeout=20)
    assert (failure["code"], gateway.address in failure["message"]) == ("peer_unreachable", True)
    gateway.start()
    for flow in (outward, inward):
        flow.active.expect_progress()
        flow.stop()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_counters_neither_jump_nor_fall_at_a_reattachment(testbed, gateway, remote, seed, number):
    def sent(scope):
        return gateway.metrics().select(f"weft_{scope}_bytes_total", op="send")

    flags = {"seed": seed, "count": 200, "linger": True}
    testbed.exercise(remote, "receive", name="e", **flags)
    sender = testbed.exercise(gateway, "send", peer=f"{remote.address}/default/default/e", **flags)
    payload = sender.expect("done")["bytes"]
    (before,) = sent("endpoint")
    assert before.value >= payload

    gateway.restart(number)

    # The endpoint's series is absent or right at every scrape, and the domain's starts afresh.
    assert wait_until(lambda: sent("endpoint"), "the endpoint to re-attach") == [before]
    assert sum(sample.value for sample in sent("domain")) == 0
    assert gateway.metrics().total("weft_domain_errors_total") == 0


def test_what_was_acknowledged_survives_kills_at_random_moments(gateway, seed):
    moments = random.Random(seed)
    numbers = itertools.count()
    created, deleted, filled = set(), set(), {}

    def acknowledged(*arguments, **options):
        return gateway.ctl(*arguments, "--timeout", "5s", check=False, **options).returncode == 0

    for _ in range(8):
        killer = threading.Timer(moments.uniform(0.05, 0.4), gateway.kill)
        killer.start()
        while gateway.running:
            name = f"default/default/n{next(numbers)}"
            if acknowledged("create", "endpoint", name):
                if moments.random() < 0.5:
                    created.add(name)
                elif acknowledged("delete", "endpoint", name):
                    deleted.add(name)
            content = moments.randbytes(moments.randrange(MIB))
            filled[name] = content, acknowledged("put", "-", name, input=content, text=False)
        killer.join()
        gateway.start()

    def listed(kinds):
        return {"/".join(r["name"].split("/")[1::2]) for r in gateway.ctl_json("list", kinds)}

    endpoints, regions = listed("endpoints"), listed("regions")
    assert created <= endpoints and not deleted & endpoints
    assert {name for name, (_, done) in filled.items() if done} <= regions
    for name in regions:
        assert cat(gateway, name=name) == filled[name][0]
    assert len(list((gateway.state_dir / "regions").glob("weft-*"))) == len(regions)


def test_a_region_that_a_reboot_emptied_says_so_until_it_is_filled(testbed, gateway, remote):
    put(gateway, b"bytes")
    gateway.kill()
    (file,) = (gateway.state_dir / "regions").glob("weft-*")
    file.unlink()

    for _ in range(2):
        gateway.start()
        assert state(gateway) == "memory-lost"
        assert_never_served(testbed, gateway, remote, "lost its memory")
        gateway.stop()

    gateway.start()
    put(remote, b"again")
    remote.ctl("copy", REGION, f"{gateway.address}/{REGION}")
    assert cat(gateway) == b"again"


def test_a_put_that_a_kill_cut_short_leaves_nothing(testbed, gateway):
    writer = testbed.spawn([BIN_DIR / "weftctl", "put", "-", REGION], gateway.env)
    for _ in range(2048):
        writer.tell("x" * 1023)
    wait_until(lambda: gateway.ctl_json("get", "node")["region_used_bytes"], "the first bytes")

    gateway.restart(signal.SIGKILL)

    assert gateway.ctl_json("list", "regions") == []
    assert list((gateway.state_dir / "regions").glob("weft-*")) == []


def test_a_copy_that_kills_cut_short_is_never_served(testbed, network, seed):
    source, target = (testbed.gateway(host=end, ip=end.ipv4) for end in network.pair())
    put(source, random.Random(seed).randbytes(MIB))
    target.host.drop("meta l4proto udp meta length > 400")
    command = [BIN_DIR / "weftctl", "copy", REGION, f"{target.address}/{REGION}"]
    testbed.spawn(command, source.env, source.host)
    wait_until(lambda: target.ctl_json("list", "regions") and target.host.dropped(), "the copy")
    assert state(target) == "filling"

    source.kill()
    target.restart(signal.SIGKILL)
    target.host.stop_dropping()

    assert state(target) == "incomplete"
    bystander = testbed.gateway(host=source.host, ip=source.host.ipv4)
    assert_never_served(testbed, target, bystander, "incomplete")
    source.start()
    wait_until(lambda: state(target) == "ready", "the copy to be made again")
    assert cat(target) == cat(source)


def run_sql(store, script):
    with contextlib.closing(sqlite3.connect(store)) as database:
        database.executescript(script)


def test_the_first_stored_format_is_read(testbed):
    gateway = testbed.gateway(start=False)
    gateway.state_dir.mkdir(mode=0o700)
    run_sql(gateway.state_dir / "resources.db", FORMAT_1.read_text())

    gateway.start()

    assert gateway.ctl_json("get", "fabric", "f")["labels"] == {"team": "ml"}
    assert gateway.ctl_json("get", "endpoint", "f/d/e")["send_queue_size"] == 7


HARMS = {
    "newer": (lambda store: run_sql(store, "PRAGMA user_version = 2"), "run the newer release"),
    "edited": (lambda store: run_sql(store, "UPDATE records SET read_key = 1"), "checksum"),
    "cut short": (lambda store: store.write_bytes(store.read_bytes()[:5000]), "is damaged"),
    "overwritten": (lambda store: store.write_bytes(b"x" * 9000), "is damaged"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_newer_or_damaged_store_is_refused_and_nothing_is_touched(gateway, harm):
    def contents():
        return {f: f.read_bytes() for f in gateway.state_dir.rglob("*") if f.is_file()}

    put(gateway, b"bytes")
    gateway.stop()
    store = gateway.state_dir / "resources.db"
    sound = store.read_bytes()
    spoil, words = HARMS[harm]
    spoil(store)
    before = contents()

    gateway.launch()

    assert gateway.process.wait() == 1
    last_line = gateway.log().splitlines()[-1]
    assert str(store) in last_line and words in last_line
    assert contents() == before
    store.write_bytes(sound)
    gateway.start()
    assert cat(gateway) == b"bytes"
