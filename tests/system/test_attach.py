"""The attach socket, spoken to by hand: what it promises, and what bad input cannot do to it."""

import fcntl
import os
import random
import resource
import signal
import socket
import struct
from pathlib import Path

import pytest

from support import wait_until
from support.attach_client import (
    PAGE,
    SEALS,
    UP_RING_OFFSET,
    UPLINK_BYTES,
    Code,
    Mode,
    Type,
    string,
)


def holdings(gateway):
    """What a client can make the gateway hold."""
    process = Path(f"/proc/{gateway.process.pid}")
    unix_sockets = {
        f"socket:[{line.split()[6]}]" for line in (process / "net/unix").read_text().splitlines()
    }
    targets = [os.path.realpath(fd) for fd in (process / "fd").iterdir()]
    return {
        "memory files": sum("memfd:" in target for target in targets),
        "sockets": sum(Path(target).name in unix_sockets for target in targets),
        "mappings": (process / "maps").read_text().count("memfd:"),
        "lock files": len(list((gateway.state_dir / "attachments").iterdir())),
    }


def attachments(gateway, state):
    return gateway.metrics().value("weft_attachments", state=state)


def provision(gateway, *domains):
    for domain in domains:
        gateway.ctl("create", "fabric", domain.split("/")[0], check=False)
        gateway.ctl("create", "domain", domain)


def region_key(reply):
    reply.ok().take_string()
    return reply.take("Q")[0]


def test_hello_gives_a_lock_that_only_the_client_holds(gateway, connect):
    client = connect(gateway, domain=None)
    (lock,) = client.hello(versions=(1, 900)).ok().fds
    with pytest.raises(OSError, match="Bad file descriptor"):
        os.write(lock, b"x")
    (path,) = (gateway.state_dir / "attachments").iterdir()
    with path.open() as observer:

        def locked():
            probe = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
            answer = fcntl.fcntl(observer, fcntl.F_OFD_GETLK, probe)
            return struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK

        assert locked()
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), lock)
        wait_until(lambda: not locked(), "the lock to drop while the socket is open")


def test_hello_comes_first_and_once(gateway, connect):
    client = connect(gateway, domain=None)
    assert client.resolve("e").code == Code.PROTOCOL_ERROR
    assert "upgrade" in client.hello(versions=(900, 901)).text
    assert "upgrade" in client.hello(versions=(1, 1)).text
    assert client.hello("default/missing").code == Code.NOT_FOUND
    assert client.hello("no slash\n").code == Code.INVALID_ARGUMENT
    assert holdings(gateway)["lock files"] == 0
    client.hello().ok()
    assert client.hello().code == Code.PROTOCOL_ERROR


@pytest.mark.parametrize(
    "packet", [b"", b"\x01", struct.pack("<HI", Type.RESUMED, 0), b"\x04" * 5000], ids=len
)
def test_a_packet_that_cannot_be_answered_ends_only_its_connection(gateway, connect, packet):
    bystander, client = connect(gateway), connect(gateway)
    bystander.open("bystander")
    client.open("e")
    client.socket.send(packet)
    assert client.receive() is None
    bystander.open("e")
    bystander.resolve("bystander").ok()


def test_short_unknown_and_longer_requests(gateway, connect):
    client = connect(gateway)
    client.open("e")
    for kind in range(Type.OPEN_ENDPOINT, Type.RESUMED):
        assert client.call(kind, b"\xff").code == Code.PROTOCOL_ERROR
    for kind in (0, 63, Type.INTRODUCTION, 0xFFFF):
        assert client.call(kind).code == Code.PROTOCOL_ERROR
    client.call(Type.RESOLVE, string("e") + b"a later version's field").ok()


def test_bad_descriptors_are_refused_and_closed(gateway, connect):
    client = connect(gateway)
    before = holdings(gateway)
    memory, doorbell = client.memory(), client.doorbell()
    pipe, _ = map(client.own, os.pipe())
    bad_memory = [
        client.memory(seals=0),
        client.memory(4 << 20),  # It ends before its first staging slot.
        client.memory(seals=SEALS | fcntl.F_SEAL_WRITE),
        client.own(os.open(f"/proc/self/fd/{memory}", os.O_RDONLY)),
        client.own(os.open(gateway.state_dir, os.O_RDONLY)),
        pipe,
        doorbell,
    ]
    bad_doorbells = [memory, pipe, client.doorbell(socket.SOCK_STREAM), client.socket.fileno()]
    for fds in (
        *([bad, doorbell] for bad in bad_memory),
        *([memory, bad] for bad in bad_doorbells),
        *([memory, doorbell, wake_hints] for wake_hints in (pipe, doorbell)),
        *([memory, doorbell, memory, bounce] for bounce in (pipe, client.memory(PAGE))),
        [],
        [memory],
        [memory, doorbell] * 20,
    ):
        assert client.try_open("e", fds).code != Code.OK, fds
    for bad in bad_memory:
        assert client.create_region("r", UPLINK_BYTES - PAGE, bad).code != Code.OK
    assert client.call(Type.RESUMED, fds=[memory]).code == Code.PROTOCOL_ERROR
    wait_until(lambda: holdings(gateway) == before, "the refused descriptors to be closed")
    client.open("e")
    client.create_region("r").ok()


def test_bad_fields_are_refused(gateway, connect):
    client = connect(gateway)
    replies = [
        *(client.try_open(name) for name in ("a/b", "_gateway", 'a"\n', b"\xff\0", "x" * 1400)),
        client.try_open("e", mode=3),
        client.try_open("e", queue_size=2**20 + 1),
        client.create_region("r", access=2),
        client.create_region("r", 2**64 - 1, client.memory()),
        client.create_region("../r"),
        *(
            client.resolve(name)
            for name in ("", "a/b", "a/b/c/d", gateway.address.encode() + b"/default/\xff/e")
        ),
    ]
    assert [reply.code for reply in replies] == [Code.INVALID_ARGUMENT] * len(replies)


def test_random_packets_leave_nothing_behind(gateway, connect, seed):
    rng = random.Random(seed)
    before = holdings(gateway)
    client = connect(gateway)
    fds = [client.memory(), client.doorbell()]
    for _ in range(2000):
        # No slashes, so that no name can point at another host.
        fields = bytes(rng.choices(b"\0\0\0\0\1\3a\xff", k=rng.randrange(48)))
        client.call(rng.randrange(11), fields, fds[: rng.randrange(3)])
    client.close()
    wait_until(lambda: holdings(gateway) == before, "the gateway to let go")


def test_nobody_acts_for_another_client(gateway, connect):
    owner, other = connect(gateway), connect(gateway)
    endpoint, key = owner.open("e"), region_key(owner.create_region("r"))
    assert other.close_endpoint(endpoint).code == Code.NOT_FOUND
    assert other.call(Type.CLOSE_REGION, struct.pack("<Q", key)).code == Code.NOT_FOUND
    assert other.try_open(mode=Mode.RESUME, resume_id=endpoint).code != Code.OK
    assert other.create_region("r", resume_key=key).code != Code.OK
    assert other.introduce(endpoint, other.open()).code == Code.NOT_FOUND
    assert other.try_open("e").code == Code.ALREADY_EXISTS
    assert connect(gateway, domain=None).hello(ticket=owner.ticket).code == Code.NOT_FOUND
    owner.resolve("e").ok()
    owner.open_region("r").ok()


def test_an_introduction_gives_both_ends_one_memory_and_a_doorbell(gateway, connect):
    provision(gateway, "default/other")
    left, right = connect(gateway), connect(gateway, "default/other")
    a, b = left.open("a"), right.open("b")
    left.introduce(a, b).ok()
    for_a, for_b = left.event(Type.INTRODUCTION), right.event(Type.INTRODUCTION)
    assert (for_a.take("QQ"), for_a.take_string()) == ((a, b), b"default/other/b")
    assert (for_b.take("QQ"), for_b.take_string()) == ((b, a), b"default/default/a")
    assert {for_a.take("BBB"), for_b.take("BBB")} == {(0, 0, 2), (1, 0, 2)}
    assert os.path.sameopenfile(for_a.fds[0], for_b.fds[0])
    assert fcntl.fcntl(for_a.fds[0], fcntl.F_GET_SEALS) & SEALS == SEALS
    os.write(for_a.fds[1], b"ring")
    assert os.read(for_b.fds[1], 8) == b"ring"
    line = "default/default/a reaches default/other/b over shm"
    wait_until(lambda: line in gateway.log(), "the pair to be logged")

    assert left.introduce(a, a).code == Code.INVALID_ARGUMENT
    assert not left.events
    right.close_endpoint(b).ok()
    assert left.introduce(a, b).code == Code.PEER_GONE


def test_only_its_own_domain_gets_an_endpoints_doorbell_and_bounce_buffer(gateway, connect):
    provision(gateway, "default/other")
    owner = connect(gateway)
    uplink, doorbell, hints, bounce = (
        owner.memory(),
        owner.doorbell(),
        owner.memory(),
        owner.memory(),
    )
    reply = owner.try_open("e", [uplink, doorbell, hints, bounce]).ok()
    reply.take_string()
    (endpoint,) = reply.take("Q")
    for domain, given in (("default", [doorbell, hints, bounce]), ("other", [hints])):
        peer = connect(gateway, f"default/{domain}")
        peer.introduce(peer.open(), endpoint).ok()
        fds = peer.event(Type.INTRODUCTION).fds
        own = (uplink, doorbell, hints, bounce)
        assert [fd for fd in own if any(os.path.sameopenfile(fd, got) for got in fds)] == given


def test_one_request_introduces_many_pairs_and_none_that_is_on_its_way(gateway, connect):
    left, right = connect(gateway), connect(gateway)
    a, peers = left.open(), [right.open() for _ in range(3)]
    right.introduce(peers[0], a).ok()
    assert left.introduce(a, *peers[:2], a, peers[2], heard=0).ok().take("I") == (2,)
    assert [event.take("QQ")[1] for event in left.events] == peers[:2]
    assert left.introduce(a).code == Code.INVALID_ARGUMENT
    assert left.introduce(a, *peers * 30).code == Code.INVALID_ARGUMENT

    left.events.clear()
    assert right.decline(a, peers[0]).code == Code.NOT_FOUND
    right.decline(peers[0], a).ok()
    assert left.event(Type.DECLINED).take("QQ") == (a, peers[0])


def test_nothing_crosses_fabrics_and_no_mapping_crosses_domains(gateway, remote, connect):
    provision(gateway, "default/other", "foreign/d")
    owner, stranger = connect(gateway), connect(gateway, "foreign/d")
    endpoint = owner.open("e")
    owner.create_region("r").ok()
    assert stranger.introduce(stranger.open(), endpoint).code == Code.PEER_GONE
    for prefix in ("", f"{gateway.address}/", f"{remote.address}/"):
        assert stranger.resolve(f"{prefix}default/default/e").code != Code.OK
        assert stranger.open_region(f"{prefix}default/default/r").code != Code.OK
    assert len(connect(gateway).open_region("r").ok().fds) == 1
    assert not connect(gateway, "default/other").open_region("default/default/r").ok().fds
    assert not connect(remote).open_region(f"{gateway.address}/default/default/r").ok().fds


def test_names_on_this_and_other_gateways(gateway, remote, connect):
    connect(gateway).open("e")
    name = f"{gateway.address}/default/default/e"
    here, there = connect(gateway).resolve(name).ok(), connect(remote).resolve(name).ok()
    assert here.take("48s") == there.take("48s")
    assert (here.take_string(), there.take_string()) == (b"default/default/e", name.encode())
    assert connect(remote).resolve(f"{name}2").code == Code.NOT_FOUND
    gateway.stop()
    assert connect(remote).resolve(name).code == Code.PEER_UNREACHABLE


def test_a_silent_peer_gateway_delays_no_other_request(gateway, connect):
    client = connect(gateway)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        name = f"127.0.0.1:{silent.getsockname()[1]}/default/default/e"
        slow = client.send(Type.RESOLVE, string(name))
        client.open("e")
    reply = client.receive()
    assert (reply.number, reply.code) == (slow, Code.PEER_UNREACHABLE)


def test_a_client_that_does_not_read_stalls_only_itself(gateway, connect):
    deaf, other = connect(gateway), connect(gateway)
    target, asker = deaf.open("deaf"), other.open("asker")
    told = 0
    while (reply := other.introduce(asker, target)).code == Code.OK:
        told += 1
        assert told < 300
    assert (reply.code, "not reading" in reply.text) == (Code.TRY_AGAIN, True)

    deaf.socket.setblocking(False)
    asked = []
    with pytest.raises(BlockingIOError):
        while len(asked) < 100_000:
            asked.append(deaf.send(Type.RESOLVE, string("asker")))
    other.resolve("deaf").ok()

    deaf.socket.setblocking(True)
    assert [deaf.receive().number for _ in range(told + len(asked))] == [0] * told + asked
    other.introduce(asker, target).ok()


def test_a_successor_always_gets_its_names(gateway, connect):
    gateway.ctl("create", "endpoint", "default/default/provisioned")
    before = holdings(gateway)
    client = connect(gateway)
    for _ in range(100):
        successor = connect(gateway)
        client.open("e")
        client.open("provisioned", mode=Mode.PROVISIONED)
        client.create_region("r").ok()
        # It dies with a request in flight.
        fields = string("") + struct.pack("<QBBQ", PAGE, 3, 3, 0)
        client.send(Type.CREATE_REGION, fields, [client.memory(2 * PAGE)])
        client.close()
        client = successor
    client.close()
    wait_until(lambda: holdings(gateway) == before, "the gateway to let go")


def test_a_corrupt_uplink_closes_that_endpoint_alone(gateway, connect):
    client = connect(gateway)
    client.open("sound")
    uplink = client.memory()
    os.pwrite(uplink, struct.pack("<II", 0xFFFFFF01, 0x80000000), UP_RING_OFFSET)
    broken = client.open("broken", uplink)
    assert client.event(Type.ENDPOINT_DELETED).take("Q") == (broken,)
    assert client.resolve("broken").code == Code.NOT_FOUND
    client.resolve("sound").ok()


def test_forced_deletion_is_announced(gateway, connect):
    provision(gateway, "default/doomed")
    client = connect(gateway, "default/doomed")
    first, second = client.open("first"), client.open("second")
    gateway.ctl("delete", "endpoint", "default/doomed/first", "--force")
    assert client.event(Type.ENDPOINT_DELETED).take("Q") == (first,)
    gateway.ctl("delete", "domain", "default/doomed", "--force")
    assert client.event(Type.ENDPOINT_DELETED).take("Q") == (second,)
    assert client.receive() is None


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_a_ticket_resumes_what_the_lock_kept(gateway, connect, how):
    provision(gateway, "default/other")
    old = connect(gateway)
    uplink, memory = old.memory(), old.memory(2 * PAGE)
    endpoint, key = old.open("e", uplink), region_key(old.create_region("r", memory=memory))
    old.open("forgotten")
    gateway.restart(how)
    if how == signal.SIGTERM:
        old.event(Type.RESTARTING)
    assert old.receive() is None

    other = connect(gateway)
    asker = other.open()
    assert other.try_open("e").code != Code.OK
    assert other.introduce(asker, endpoint).code == Code.TRY_AGAIN
    assert other.open_region("r").code == Code.TRY_AGAIN

    new = connect(gateway, domain=None)
    forged = old.ticket[:-1] + bytes([old.ticket[-1] ^ 1])
    for ticket in (forged, old.ticket[:-1], b"x"):
        assert new.hello(ticket=ticket).code == Code.NOT_FOUND
    assert new.hello("default/other", old.ticket).code == Code.NOT_FOUND
    assert not new.hello(ticket=old.ticket).ok().fds
    assert new.open("e", uplink, Mode.RESUME, endpoint) == endpoint
    assert region_key(new.create_region("r", memory=memory, resume_key=key)) == key
    new.call(Type.RESUMED).ok()
    other.introduce(asker, endpoint).ok()
    other.open("forgotten")


def test_a_reservation_lasts_exactly_as_long_as_its_lock(gateway, connect):
    clients = {name: connect(gateway) for name in ("early", "late", "replaced")}
    for name, client in clients.items():
        client.open(name)
    gateway.stop()
    clients["early"].close()
    gateway.start()
    assert attachments(gateway, "reserved") == 2

    clients["late"].close()
    wait_until(lambda: attachments(gateway, "reserved") == 1, "the dropped lock to be noticed")
    successor = connect(gateway, domain=None)
    assert successor.hello(ticket=clients["late"].ticket).code == Code.NOT_FOUND
    successor.hello().ok()
    clients["replaced"].close()
    for name in reversed(clients):
        successor.open(name)
    wait_until(lambda: holdings(gateway)["lock files"] == 1, "the old lock files to go")


def test_the_gateway_recovers_from_running_out_of_descriptors(gateway, connect):
    client = connect(gateway)
    pid = gateway.process.pid
    _, hard = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (8, hard))
    assert client.try_open("e").code == Code.RESOURCE_EXHAUSTED
    waiting = connect(gateway, domain=None)
    wait_until(lambda: "must wait to attach" in gateway.log(), "a warning")
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (hard, hard))
    waiting.hello().ok()
    client.open("e")
