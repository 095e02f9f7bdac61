"""Who gets a mapping, and how far the harm goes when a program spoils the memory that it has."""

import contextlib
import mmap
import os
import random
import socket
import struct

import pytest

from support import TIMEOUT, wait_until
from support.attach_client import PAGE, UPLINK_BYTES, Type
from support.holdings import descriptors, holdings, mapped_memory
from support.traffic import DEFAULT_DOMAIN, MIB, name_from, start_traffic

ROGUE = "default/rogue"
KIB = 1 << 10
# As in dataplane/formats/uplink_layout.h and pair_layout.h: each part's offset and size.
UPLINK_PARTS = {
    "cursors": (0, 512),
    "offers": (8 * KIB, 128 * KIB),
    "rings": (136 * KIB, 1280 * KIB),
    "grants": (1416 * KIB, 1536 * KIB),
    "outbox": (3072 * KIB, 336 * KIB),
}
PAIR_RING_OFFSET, PAIR_RING_BYTES = 4 * KIB, 64 * KIB


@pytest.fixture
def gateway(testbed):
    gateway = testbed.gateway()
    gateway.ctl("create", "domain", ROGUE)
    return gateway


@pytest.fixture
def bystanders(testbed, gateway, remote, seed):
    """Traffic of another domain, which must verify and end well whatever the test does."""
    flows = [
        start_traffic(testbed, kind, source, gateway, seed, max_gap_us=1000)
        for kind, source in (("lent", gateway), ("lent", remote), ("untagged", remote))
    ]
    for flow in flows:
        flow.active.expect_progress()
    yield flows
    for flow in flows:
        flow.active.expect_progress()
    for flow in flows:
        assert flow.stop().get("unknown", 0) == 0


def regions_held(process):
    """The inodes of the regions that it maps or has a descriptor of."""
    links = [link for link, target in descriptors(process).items() if "weft-region" in target]
    return {*mapped_memory(process, "weft-region"), *(link.stat().st_ino for link in links)}


@pytest.mark.parametrize("kind", ["lent", "shared", "rma"])
def test_only_its_own_domain_maps_a_region_and_a_grant_never_does(testbed, gateway, seed, kind):
    for domain, expected in ((DEFAULT_DOMAIN, 1), (ROGUE, 0)):
        flow = start_traffic(
            testbed, kind, gateway, gateway, seed, domains=(domain, DEFAULT_DOMAIN)
        )
        flow.active.expect_progress()
        # Of a lender's two regions, one is opened by name and the other is reached by a grant.
        assert len(regions_held(flow.active) & regions_held(flow.passive)) == expected
        flow.stop()


@pytest.mark.parametrize("retain", [(), ("--retain",)], ids=["memfd", "retained"])
def test_read_only_rights_get_no_descriptor(gateway, connect, retain):
    for access, count in (("read", 0), ("read-write", 1)):
        flags = ("--size", PAGE, "--domain-access", access, *retain)
        gateway.ctl("create", "region", f"{DEFAULT_DOMAIN}/{access}", *flags)
        assert len(connect(gateway).open_region(access).ok().fds) == count
    owner = connect(gateway)
    owner.create_region("own", access=1).ok()
    assert connect(gateway).open_region("own").ok().fds == []


def test_shared_memory_cannot_be_truncated(gateway, connect):
    gateway.ctl("create", "region", f"{ROGUE}/r", "--size", MIB)
    rogue = connect(gateway, ROGUE)
    rogue.introduce(rogue.open(), connect(gateway).open()).ok()

    for fd in (rogue.event(Type.INTRODUCTION).fds[0], *rogue.open_region("r").ok().fds):
        with pytest.raises(PermissionError):
            os.ftruncate(fd, 0)


def test_a_truncated_retained_region_fails_alone(testbed, gateway, remote, connect, bystanders):
    for number, source in enumerate((gateway, remote)):
        gateway.ctl("create", "region", f"{ROGUE}/r{number}", "--size", "8MiB", "--retain")
        name = name_from(source, gateway, f"r{number}", ROGUE)
        user = testbed.exercise(source, "rma", region=name, max_size=2 * MIB)
        user.expect_progress()

        os.ftruncate(connect(gateway, ROGUE).open_region(f"r{number}").ok().fds[0], 0)

        assert user.expect("error")["code"] in ("data_loss", "invalid_key")
        assert user.wait() == 1
        wait_until(lambda n=number: f"{ROGUE}/r{n} lost its bytes" in gateway.log(), "a warning")
        assert "lost its memory" in gateway.ctl("cat", f"{ROGUE}/r{number}", check=False).stderr


def plausible(rng, size):
    """Random words, many of them small or extreme, so that some pass a first check."""
    choices = (0, 1, 8, rng.getrandbits(12), rng.getrandbits(20), 2**64 - 1, rng.getrandbits(64))
    return struct.pack(f"<{size // 8}Q", *rng.choices(choices, k=size // 8))


def scribble(rng, memory, part):
    offset, size = UPLINK_PARTS[part]
    if part in ("cursors", "rings"):
        memory[offset : offset + size] = plausible(rng, size)
        return
    # A slot keeps its key, so that the gateway has to judge the rest.
    slot = 32 if part == "offers" else 48
    keys = memoryview(memory[offset : offset + size]).cast("Q")[:: slot // 8]
    for at in (offset + index * slot for index, key in enumerate(keys) if key):
        start = at + rng.choice((8, 16))
        memory[start : at + slot] = plausible(rng, at + slot - start)


@pytest.mark.parametrize("part", UPLINK_PARTS)
def test_a_scribbled_uplink_harms_only_its_own_traffic(
    testbed, gateway, remote, seed, bystanders, part
):
    rng = random.Random(seed)
    before = holdings(gateway)
    if part == "grants":
        flow = start_traffic(
            testbed, "lent", remote, gateway, seed, domains=(DEFAULT_DOMAIN, ROGUE)
        )
        rogue, peer = flow.passive, flow.active
    else:
        flow = start_traffic(
            testbed, "shared", gateway, remote, seed, domains=(ROGUE, DEFAULT_DOMAIN)
        )
        rogue, peer = flow.active, flow.passive
    peer.expect_progress()
    (uplink,) = (link for link, target in descriptors(rogue).items() if "weft-uplink" in target)

    with uplink.open("r+b") as file, mmap.mmap(file.fileno(), UPLINK_BYTES) as memory:
        for _ in range(5):
            scribble(rng, memory, part)
            bystanders[1].active.expect_progress()

    rogue.kill()
    peer.expect("error")
    assert peer.wait() == 1
    wait_until(lambda: holdings(gateway) == before, f"the gateway to hold only {before}")


def test_garbage_in_a_channel_ends_only_that_channel(gateway, connect, seed, bystanders):
    rng = random.Random(seed)
    rogue = connect(gateway, ROGUE)
    victim_name = f"{DEFAULT_DOMAIN}/{bystanders[0].name}-passive"
    (victim,) = rogue.resolve(victim_name).ok().take("40xQ")
    for _ in range(50):
        asker = rogue.open()
        rogue.introduce(asker, victim).ok()
        introduction = rogue.event(Type.INTRODUCTION)
        introduction.take("QQ")
        introduction.take_string()
        (side,) = introduction.take("B")
        spoil_cursors = rng.random() < 0.3
        with mmap.mmap(introduction.fds[0], 0) as memory:
            if spoil_cursors:
                memory[: 4 * KIB] = plausible(rng, 4 * KIB)
            write_records(rng, memory, PAIR_RING_OFFSET + side * PAIR_RING_BYTES)
        # A reader whose cursor was moved may see an empty ring, and so nothing wrong.
        await_hang_up(introduction.fds[1], hang_up_first=spoil_cursors)
        rogue.close_endpoint(asker).ok()


def write_records(rng, memory, ring):
    """Well-framed records of random kinds and contents, and then one that overruns the ring."""
    line = 0
    for size in (*(8 * rng.randrange(20) for _ in range(20)), PAIR_RING_BYTES):
        at = ring + 64 * line
        if size < PAIR_RING_BYTES:
            memory[at + 8 : at + 8 + size] = plausible(rng, size)
        header = (line | 1 << 31) << 32 | size << 8 | rng.randrange(1, 24)
        memory[at : at + 8] = struct.pack("<Q", header)
        line += (8 + size + 63) // 64


def await_hang_up(doorbell, hang_up_first):
    """Rings the other end, and waits until it hangs up."""
    with socket.socket(fileno=os.dup(doorbell)) as end, contextlib.suppress(ConnectionError):
        end.settimeout(TIMEOUT)
        end.send(b"\0")
        if hang_up_first:
            end.shutdown(socket.SHUT_WR)
        while end.recv(64):
            pass
