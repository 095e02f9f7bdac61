"""What put and copy make of a region, when they finish and when they do not."""

import contextlib
import mmap
import os
import socket
import threading
import uuid

import pytest

from support import BIN_DIR, LOCAL, TIMEOUT, wait_until
from support.relay import Relay
from support.storage import remove_stores
from support.traffic import MIB

REGION = "default/default/r"
BULK = "meta l4proto udp meta length > 400"


def put(gateway, content, *flags, name=REGION):
    gateway.ctl("put", "-", name, *flags, input=content, text=False)


def cat(gateway, *flags, name=REGION):
    return gateway.ctl("cat", name, *flags, text=False).stdout


def show(gateway, name=REGION):
    return gateway.ctl_json("get", "region", name)


def traits(gateway, name=REGION):
    region = show(gateway, name)
    return region["domain_access"], region["fabric_access"], region.get("labels")


def test_a_copy_has_the_access_and_labels_of_its_source(gateway, remote):
    there = f"{remote.address}/{REGION}"
    put(gateway, b"bytes", "--domain-access", "read", "--fabric-access", "none", "-l", "team=ml")
    gateway.ctl("copy", REGION, f"{REGION}2")
    gateway.ctl("copy", REGION, there)
    assert traits(gateway, f"{REGION}2") == traits(remote) == ("read", "none", {"team": "ml"})
    assert "not read-write" in gateway.ctl("copy", REGION, there, check=False).stderr

    flags = "--fabric-access", "read", "--destination-label", "copy=yes"
    gateway.ctl("copy", REGION, f"{there}3", *flags)
    gateway.ctl("copy", f"{there}3", f"{REGION}4")
    expected = "read", "read", {"team": "ml", "copy": "yes"}
    assert traits(remote, f"{REGION}3") == traits(gateway, f"{REGION}4") == expected
    assert cat(gateway, name=f"{REGION}4") == b"bytes"

    refused = gateway.ctl("copy", REGION, f"{REGION}4", "--fabric-access", "none", check=False)
    assert (refused.returncode, "other access" in refused.stderr) == (4, True)


def test_a_region_with_many_labels_is_copied_both_ways(gateway, remote):
    labels = {f"key-{number}": "x" for number in range(20)}
    put(gateway, b"bytes", *(f"--label={key}={value}" for key, value in labels.items()))
    gateway.ctl("copy", REGION, f"{remote.address}/{REGION}")
    gateway.ctl("copy", f"{remote.address}/{REGION}", f"{REGION}2")
    assert traits(gateway, f"{REGION}2")[2] == labels


def test_a_fill_whose_sender_died_turns_incomplete_and_can_be_made_again(testbed, network):
    source, target = (testbed.gateway(host=end, ip=end.ipv4) for end in network.pair())
    target.ctl("update", "fabric", "default", "--peer-timeout", "1s")
    put(source, b"a" * MIB, "--fabric-access", "read")
    target.host.drop(BULK)
    source.ctl("copy", "--no-wait", REGION, f"{target.address}/{REGION}")

    source.kill()

    wait_until(lambda: show(target)["state"] == "incomplete", "the fill to be given up")
    target.host.stop_dropping()
    source.start()
    wait_until(lambda: show(target)["state"] == "ready", "the copy to be made again")
    assert (cat(target), traits(target)) == (cat(source), traits(source))


def test_a_slow_fill_is_not_taken_for_a_dead_one(gateway, remote):
    remote.ctl("update", "fabric", "default", "--peer-timeout", "2s")
    gateway.ctl("update", "domain", "default/default", "--max-rate", "256KiB")
    put(gateway, bytes(MIB))

    gateway.ctl("copy", REGION, f"{remote.address}/{REGION}")

    assert show(remote)["state"] == "ready"
    assert "is incomplete" not in remote.log()


def test_a_fill_that_another_has_replaced_writes_nothing_more(testbed, network):
    source, target = (testbed.gateway(host=end, ip=end.ipv4) for end in network.pair())
    put(source, b"a" * MIB)
    put(target, b"b" * MIB, name=f"{REGION}2")
    target.host.drop(BULK)
    source.ctl("copy", "--no-wait", REGION, f"{target.address}/{REGION}")
    target.restart()
    target.ctl("copy", f"{REGION}2", REGION)

    target.host.stop_dropping()

    wait_until(lambda: source.ctl_json("list", "transfers")[0]["state"] != "running", "the first")
    assert (show(target)["state"], cat(target).count(b"b")) == ("ready", MIB)
    assert "another writer" in source.ctl_json("list", "transfers")[0]["error"]["message"]


class StallingRelay(Relay):
    """Holds a stream up after its first mebibyte, until it may go on."""

    def __init__(self, gateway):
        self.passed, self.stalled, self.may_go_on = 0, threading.Event(), threading.Event()
        super().__init__(gateway)

    def _pass_stream(self, source):
        with contextlib.suppress(ConnectionError):
            self.passed += len(source.recv(1 << 16, socket.MSG_PEEK))
        if self.passed > MIB:
            self.stalled.set()
            self.may_go_on.wait(TIMEOUT)
        super()._pass_stream(source)


@pytest.mark.parametrize("keeps_time", [False, True], ids=["new time", "old time"])
def test_put_refuses_a_file_that_is_rewritten_meanwhile(testbed, gateway, keeps_time):
    path, size = testbed.directory / "file", 64 * MIB
    path.write_bytes(b"a" * size)
    before = path.stat()
    with contextlib.closing(StallingRelay(gateway)) as relay:
        command = [BIN_DIR / "weftctl", "--gateway", relay.address, "put", path, REGION]
        writer = testbed.spawn(command)
        assert relay.stalled.wait(TIMEOUT)

        with path.open("r+b") as file:
            file.write(b"b" * size)
        if keeps_time:
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        relay.may_go_on.set()
        writer.wait()

    assert writer.wait() != 0
    assert "changed while it was being read" in writer.log()
    assert gateway.ctl_json("list", "regions") == []


@pytest.fixture
def reboot(testbed):
    """reboot(gateway) starts a gateway that has stopped, under another id of the kernel's boot."""
    if LOCAL.run("stat", "--file-system", "--format=%T", testbed.directory).stdout == "tmpfs\n":
        pytest.skip("the temporary directory is not on a disk")
    boot_id = testbed.directory / "boot_id"
    boot_id.touch()
    script = 'mount --bind "$0" /proc/sys/kernel/random/boot_id && exec "$@"'
    rebooted = LOCAL.within("unshare", "--map-root-user", "--mount", "sh", "-c", script, boot_id)
    if rebooted.run("true", check=False).returncode != 0:
        pytest.skip("cannot mount a file in a mount namespace")

    def reboot(gateway):
        boot_id.write_text(f"{uuid.uuid4()}\n")
        gateway.host = rebooted
        gateway.start()

    return reboot


def write_in_place(gateway, old, new):
    """As a program does that maps the region."""
    files = (gateway.state_dir / "regions").glob("weft-*")
    (path,) = (file for file in files if file.read_bytes().startswith(old))
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[: len(new)] = new


def test_what_was_committed_on_a_disk_is_ready_after_a_reboot(gateway, remote, reboot):
    put(gateway, b"bytes")
    put(remote, b"other")
    remote.ctl("copy", REGION, f"{gateway.address}/{REGION}2")

    for _ in range(2):
        gateway.kill()
        reboot(gateway)
        assert (cat(gateway), cat(gateway, name=f"{REGION}2")) == (b"bytes", b"other")


def test_writes_in_place_outlast_a_reboot_only_if_the_gateway_stopped_in_order(gateway, reboot):
    put(gateway, b"first")
    gateway.ctl("create", "region", f"{REGION}2", "--size", 1)
    write_in_place(gateway, b"first", b"later")
    gateway.stop()
    reboot(gateway)
    assert cat(gateway) == b"later"
    assert show(gateway, f"{REGION}2")["state"] == "memory-lost"

    write_in_place(gateway, b"later", b"to")
    gateway.kill()
    reboot(gateway)

    for _ in range(2):
        assert "rebooted" in gateway.ctl("cat", REGION, check=False).stderr
        assert cat(gateway, "--allow-incomplete") == b"toter"
        gateway.restart()


def test_set_aside_bytes_on_a_disk_are_ready_after_a_reboot_only_if_synced(gateway, reboot):
    put(gateway, b"synced")
    put(gateway, b"first", name=f"{REGION}2")
    write_in_place(gateway, b"first", b"to")
    gateway.kill()
    remove_stores(gateway)
    reboot(gateway)

    for name in (REGION, f"{REGION}2"):
        gateway.ctl("recover", name, name)

    assert cat(gateway) == b"synced"
    assert show(gateway, f"{REGION}2")["state"] == "incomplete"
