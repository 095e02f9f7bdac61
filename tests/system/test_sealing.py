"""Sealed UDP: what someone between two gateways sees, and what they cannot do."""

import os
import random
import signal
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import wait_until
from support.efa_nodes import fill_region, peer_of
from support.relay import Relay
from support.traffic import start_traffic

REGION = "default/default/weights"
FABRIC = "{kind: Fabric, name: default, secret: 0123456789abcdef0123456789abcdef}"
MARKER = b"a tenant's plaintext"
HEADER = struct.Struct("<BB6sQ")  # Version, kind and flags, number, connection id.
GOODBYE, RESET, SEALED = 3, 4, 0x80


@pytest.fixture
def relayed(testbed):
    """relayed(*flags) is a gateway, and the relay through which its peers reach it."""
    relays = []

    def start(*flags):
        gateway = testbed.gateway("--mtu", 1500, *flags, start=False)
        relays.append(Relay(gateway))
        gateway.start()
        return gateway, relays[-1]

    yield start
    for relay in relays:
        relay.close()


def ping(gateway, address):
    return gateway.ctl_json("ping", address, "--count", 1)["transport"]


def dropped(gateway, reason):
    return gateway.metrics().total("weft_peer_dropped_packets_total", reason=reason)


def connections(gateway):
    return gateway.metrics().total("weft_peer_connections_total")


def is_sealed(gateway):
    """What the API says, once the metrics and the log are seen to agree."""
    sealed = peer_of(gateway)["sealed"]
    assert gateway.metrics().value("weft_peer_sealed") == sealed
    wait_until(lambda: f"({'' if sealed else 'not '}sealed) over" in gateway.log(), "the log")
    return sealed


@pytest.mark.parametrize(
    ("dialler", "callee", "sealed"),
    [("on", "on", True), ("on", "off", True), ("off", "on", True), ("auto", "off", False)],
)
def test_a_relay_sees_plaintext_only_if_neither_gateway_seals(relayed, dialler, callee, sealed):
    (a, to_a), (b, to_b) = relayed("--seal", dialler), relayed("--seal", callee)
    a.ctl("put", "-", REGION, input=MARKER * 20_000, text=False)

    a.ctl("copy", REGION, f"{to_b.address}/{REGION}")

    assert b.ctl("cat", REGION, text=False).stdout == MARKER * 20_000
    assert (is_sealed(a), is_sealed(b)) == (sealed, sealed)
    seen = to_a.datagrams + to_b.datagrams
    assert any(MARKER in datagram for datagram in seen) != sealed
    assert {bool(datagram[1] & SEALED) for datagram in seen} == {sealed}
    assert max(map(len, seen)) == 1472
    assert peer_of(a)["path_mtu_bytes"] == 1500
    assert dropped(a, "forged") == dropped(b, "forged") == 0


@pytest.mark.parametrize(("flags", "sealed"), [((), True), (("--seal", "off"), False)])
def test_tls_turns_sealing_on_by_default(testbed, flags, sealed):
    a, b = (testbed.secure_gateway("--allow-peer", "127.0.0.1", *flags) for _ in range(2))
    for gateway in (a, b):
        gateway.ctl("apply", "-f", "-", input=FABRIC)
    assert ping(a, b.address) == "udp"
    assert (is_sealed(a), is_sealed(b)) == (sealed, sealed)


def test_replays_and_forgeries_are_dropped_and_counted(relayed, seed):
    (a, _), (b, to_b) = relayed("--seal", "on"), relayed("--seal", "on")
    for _ in range(5):
        ping(a, to_b.address)
    genuine = list(to_b.datagrams)
    version, _, _, connection = HEADER.unpack_from(genuine[0])
    chance = random.Random(seed)
    forgeries = [
        HEADER.pack(version, GOODBYE, b"\xff\xff", connection) + b"\0",
        HEADER.pack(version, GOODBYE | SEALED, b"\xff\xff", connection) + chance.randbytes(17),
    ]
    for datagram in genuine:
        altered = bytearray(datagram)
        altered[chance.randrange(HEADER.size, len(altered))] ^= 1 << chance.randrange(8)
        forgeries.append(bytes(altered))

    for datagram in genuine + forgeries:
        to_b.inject(datagram)

    wait_until(lambda: dropped(b, "forged") == len(forgeries), "the forgeries to be counted")
    assert dropped(b, "replayed") == len(genuine)
    assert peer_of(b)["forged_packets"] == len(forgeries)
    assert peer_of(b)["replayed_packets"] == len(genuine)
    assert ping(a, to_b.address) == "udp"
    assert connections(a) == connections(b) == 1


def test_a_forged_reset_only_makes_the_gateway_ask(relayed):
    (a, to_a), (b, to_b) = relayed("--seal", "on"), relayed("--seal", "on")
    ping(a, to_b.address)
    version, _, _, connection = HEADER.unpack_from(to_b.datagrams[0])
    calls = to_b.calls

    def asked_twice():
        to_a.inject(HEADER.pack(version, RESET, b"", connection))
        return to_b.calls >= calls + 2

    wait_until(asked_twice, "a second handshake, which follows the first one's answer")
    assert ping(a, to_b.address) == "udp"
    assert connections(a) == connections(b) == 1


def test_a_true_reset_ends_an_idle_connection_and_old_datagrams_open_no_new_one(relayed):
    (a, _), (b, to_b) = relayed("--seal", "on"), relayed("--seal", "on")
    ping(a, to_b.address)
    old = list(to_b.datagrams)

    b.restart(signal.SIGKILL)

    wait_until(lambda: "it no longer has the connection" in a.log(), "the connection to end")
    ping(a, to_b.address)
    new_id = to_b.datagrams[-1][8 : HEADER.size]
    for datagram in old:
        to_b.inject(datagram[:8] + new_id + datagram[HEADER.size :])
    wait_until(lambda: dropped(b, "forged") == len(old), "the old datagrams to be dropped")


def test_gateways_that_dial_each_other_at_once_agree_on_keys(testbed):
    a, b = (testbed.gateway("--seal", mode) for mode in ("on", "off"))
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(ping, (a, b), (b.address, a.address))) == ["udp", "udp"]
    assert is_sealed(a)
    assert dropped(a, "forged") == dropped(b, "forged") == 0


def test_sealed_traffic_outlasts_restarts(testbed, seed):
    a, b = (testbed.gateway("--seal", "on") for _ in range(2))
    flows = [start_traffic(testbed, kind, a, b, seed) for kind in ("small", "shared")]
    for gateway, number in ((b, signal.SIGKILL), (a, signal.SIGTERM)):
        flows[0].active.expect_progress()
        gateway.restart(number)
    for flow in flows:
        flow.active.expect_progress()
    assert is_sealed(a)
    for flow in flows:
        flow.stop()


def test_a_truncated_source_fails_its_reader_and_not_the_gateway(testbed, seed):
    a, b = (testbed.gateway("--seal", "on") for _ in range(2))
    fill_region(testbed, b, "weights", 1 << 20, seed, "--retain", "--fabric-access", "read")
    for file in (b.state_dir / "regions").rglob("*"):
        if file.is_file():
            os.truncate(file, 0)

    reader = testbed.exercise(a, "read", region=f"{b.address}/{REGION}", seed=seed)

    assert reader.wait() != 0
    assert "data_loss" in reader.log()
    assert ping(a, b.address) == "udp"


def test_efa_says_that_it_is_not_sealed_and_a_fallback_is(testbed, efa_nodes, seed):
    a, b = efa_nodes.start("--seal", "on"), efa_nodes.start()
    flow = start_traffic(testbed, "small", a.gateway, b.gateway, seed)
    flow.active.expect_progress()
    assert (peer_of(a.gateway)["transport"], is_sealed(a.gateway)) == ("efa", False)

    a.efa.silence(towards=b.efa)

    for gateway in (a.gateway, b.gateway):
        wait_until(lambda g=gateway: g.metrics().total("weft_peer_up", transport="udp"), "udp")
        assert is_sealed(gateway)
    flow.active.expect_progress()
    flow.stop()


def test_an_unknown_mode_is_refused(testbed):
    gateway = testbed.gateway("--seal", "maybe", start=False)
    with pytest.raises(RuntimeError, match="use auto, on or off"):
        gateway.start()
