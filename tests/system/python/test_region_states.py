"""A region has one state and one generation, which every path obeys, and which outlast restarts."""

import concurrent.futures
import contextlib
import queue
import signal

import pytest
from weft.v1 import gateway_pb2 as api

import weft
from support import TIMEOUT, wait_until
from weft.provisioning import connect

MIB = 1 << 20
REGION = "default/default/r"
FULL_NAME = "fabrics/default/domains/default/regions/r"


def put(gateway, content, *flags, name=REGION):
    gateway.ctl("put", "-", name, *flags, input=content, text=False)


def cat(gateway):
    return gateway.ctl("cat", REGION, text=False).stdout


def show(gateway):
    return gateway.ctl_json("get", "region", REGION)


def overwrite(gateway, content):
    put(gateway, content, name=f"{REGION}-next")
    gateway.ctl("copy", f"{REGION}-next", REGION)
    gateway.ctl("delete", "region", f"{REGION}-next")


@contextlib.contextmanager
def half_written(gateway, content):
    """Holds a write over the region at its middle, and finishes it afterwards."""
    requests, half = queue.Queue(), len(content) // 2
    with connect(gateway.address) as stub, concurrent.futures.ThreadPoolExecutor() as pool:
        call = pool.submit(stub.WriteRegion, iter(requests.get, None), timeout=TIMEOUT)
        requests.put(api.WriteRegionRequest(name=FULL_NAME, data=content[:half]))
        try:
            flags = "--allow-incomplete", "--length", 1
            wait_until(
                lambda: (
                    gateway.ctl("cat", REGION, *flags, text=False, check=False).stdout
                    == content[:1]
                ),
                "the first half",
            )
            yield
        finally:
            requests.put(api.WriteRegionRequest(data=content[half:], finish=True))
            requests.put(None)
            call.result()


@pytest.fixture(params=["mapped", "other domain", "other node"])
def user(request, gateway):
    """A program's domain, and its name for the region."""
    node, name, prefix = gateway, "default/default", ""
    if request.param == "other domain":
        name = "default/other"
        gateway.ctl("create", "domain", name)
    elif request.param == "other node":
        node, prefix = request.getfixturevalue("remote"), f"{gateway.address}/"
    with weft.attach(name, socket=node.socket) as domain:
        yield domain, prefix + REGION


def test_an_open_handle_is_refused_during_a_fill_and_works_after_it(gateway, user):
    domain, name = user
    put(gateway, b"a" * MIB)
    endpoint, region, into = domain.create_endpoint(), domain.open_region(name), bytearray(MIB)

    for letter in b"bc":
        content = bytes([letter]) * MIB
        with half_written(gateway, content):
            for access in (
                lambda: endpoint.read(region, into, timeout=TIMEOUT),
                lambda: endpoint.read(weft.pages(region, [0, 9], 8), bytearray(16)),
                lambda: endpoint.write(region, b"x", timeout=TIMEOUT),
                lambda: endpoint.fetch_add(region, 1, timeout=TIMEOUT),
            ):
                with pytest.raises(weft.DataLossError, match="filled"):
                    access()
        endpoint.read(region, into, timeout=TIMEOUT)
        assert into == content
    assert show(gateway)["generation"] == 2


def test_a_mapped_read_is_refused_while_a_copy_overwrites_the_region(testbed, network):
    source, target = (testbed.gateway(host=end, ip=end.ipv4) for end in network.pair())
    put(source, b"b" * MIB)
    put(target, b"a" * MIB)
    with weft.attach(socket=target.socket) as domain:
        endpoint, region, into = domain.create_endpoint(), domain.open_region("r"), bytearray(MIB)
        target.host.drop("meta l4proto udp meta length > 400")
        source.ctl("copy", "--no-wait", REGION, f"{target.address}/{REGION}")

        with pytest.raises(weft.DataLossError):
            endpoint.read(region, into)
        with pytest.raises(weft.DataLossError):
            region.generation()

        target.host.stop_dropping()
        wait_until(lambda: show(target)["state"] == "ready", "the copy")
        endpoint.read(region, into)
        assert (into == b"b" * MIB, region.generation()) == (True, 1)


def test_a_message_from_a_region_fails_if_a_fill_comes_before_it_is_taken(gateway, domain, user):
    put(gateway, b"a" * MIB)
    region, sender, receiver = domain.open_region("r"), domain.create_endpoint("s"), user[0]
    inbox = receiver.create_endpoint()
    to_sender = inbox.resolve(user[1].removesuffix("r") + "s")
    inbox.send(to_sender, b"")
    peer = sender.receive(bytearray(1), timeout=TIMEOUT).peer
    send = sender.post_send(peer, region)

    with half_written(gateway, b"b" * MIB):
        receive = inbox.post_receive(bytearray(MIB))
        wait_until(lambda: send.done() & receive.done(), "both ends")
        with pytest.raises((weft.DataLossError, weft.CancelledError)):
            receive.wait()
        with pytest.raises(weft.DataLossError):
            send.wait()
        with pytest.raises(weft.DataLossError):
            sender.send(peer, region, timeout=TIMEOUT)

    into = bytearray(MIB)
    send, receive = sender.post_send(peer, region), inbox.post_receive(into)
    wait_until(lambda: send.done() & receive.done(), "both ends")
    assert (receive.wait().size, into.count(b"b")) == (MIB, MIB)


def test_a_grant_ends_with_its_generation(gateway, distant):
    put(gateway, b"old")
    region, into = distant.near.open_region("r"), bytearray(3)
    with distant.a.grant(region) as grant:
        lent = weft.RemoteMemory(distant.to_a, grant.key)
        distant.b.read(lent, into, timeout=TIMEOUT)
        overwrite(gateway, b"new")
        with pytest.raises(weft.DataLossError, match="since the grant"):
            distant.b.read(lent, into, timeout=TIMEOUT)
    assert into == b"old"


def test_an_upgrade_keeps_the_bytes_and_keys_of_a_region_that_is_not_retained(gateway, remote):
    gateway.ctl("create", "region", REGION, "--size", 20 * MIB + 1)
    content = bytes(range(256)) * (20 * MIB // 256) + b"!"
    with weft.attach(socket=remote.socket) as domain:
        endpoint = domain.create_endpoint()
        region = domain.open_region(f"{gateway.address}/{REGION}")
        endpoint.write(region, content, timeout=TIMEOUT)

        for _ in range(2):
            gateway.restart()
            into = bytearray(len(content))
            endpoint.read(region, into, timeout=TIMEOUT)
            assert into == content

    assert show(gateway)["state"] == "ready"
    assert gateway.ctl_json("get", "node")["region_used_bytes"] == len(content)
    assert list(gateway.state_dir.rglob("parked-*")) == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_a_program_that_maps_a_region_carries_it_over_a_restart(gateway, domain, number):
    gateway.ctl("create", "region", REGION, "--size", 3)
    endpoint, region = domain.create_endpoint(), domain.open_region("r")
    region.view()[:1] = b"a"

    gateway.stop(number)
    endpoint.write(region, b"b", offset=1)
    gateway.start()
    domain.create_endpoint()  # Waits until the program is back.
    region.view()[2:] = b"c"

    assert (cat(gateway), region.generation()) == (b"abc", 0)


@pytest.mark.parametrize("bystander", [False, True])
def test_lost_memory_is_an_error_until_it_is_reset(gateway, remote, bystander):
    gateway.ctl("create", "region", REGION, "--size", 5)
    overwrite(gateway, b"bytes")
    with contextlib.ExitStack() as stack:
        if bystander:
            stack.enter_context(weft.attach(socket=gateway.socket))
        gateway.restart(signal.SIGKILL)

        for restart in (True, False):
            for node in (gateway, remote):
                lost = pytest.raises(weft.DataLossError, match="lost its memory")
                with weft.attach(socket=node.socket) as domain, lost:
                    domain.open_region(f"{gateway.address}/{REGION}")
            assert show(gateway)["state"] == "memory-lost"
            if restart:
                gateway.restart()

    gateway.ctl("reset", "region", REGION)
    assert cat(gateway) == bytes(5)


def test_a_reset_discards_whole_bytes_only_by_force_and_ends_old_handles(gateway, domain):
    put(gateway, b"bytes")
    endpoint, region = domain.create_endpoint(), domain.open_region("r")
    refused = gateway.ctl("reset", "region", REGION, check=False)
    assert (refused.returncode, "is ready" in refused.stderr, cat(gateway)) == (4, True, b"bytes")

    gateway.ctl("reset", "region", REGION, "--force")

    assert cat(gateway) == bytes(5)
    with pytest.raises(weft.InvalidKeyError):
        endpoint.read(region, bytearray(5))


@pytest.mark.parametrize("flags", [(), ("--retain",)], ids=["unretained", "retained"])
def test_a_mapped_region_is_deleted_only_by_force(gateway, domain, script, flags):
    def refusal():
        return gateway.ctl("delete", "region", REGION, "--dry-run", check=False).stderr

    gateway.ctl("create", "region", REGION, "--size", MIB, *flags)
    with domain.open_region("r"):
        assert "is mapped by a program" in refusal()
    assert refusal() == ""

    holder = script("r = weft.attach().open_region('r'); print('mapped'); input()")
    wait_until(lambda: "mapped" in holder.log(), "the program")
    holder.send_signal(signal.SIGSTOP)
    gateway.restart()
    assert gateway.ctl("delete", "region", REGION, check=False).returncode == 4
    holder.send_signal(signal.SIGCONT)
    wait_until(lambda: "is mapped by a program" in refusal(), "the program to come back")

    holder.kill()
    gateway.ctl("delete", "region", REGION)
