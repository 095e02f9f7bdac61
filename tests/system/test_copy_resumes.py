"""A copy goes on where it was after a restart, and never ends with mixed or missing bytes."""

import mmap
import random
import signal
from dataclasses import dataclass

import pytest

from support import BIN_DIR, wait_until
from support.gateway import Gateway
from support.storage import cat, put
from support.traffic import MIB

DOMAIN = "default/default"
SOURCE, DESTINATION = f"{DOMAIN}/source", f"{DOMAIN}/destination"
SIZE = 24 * MIB
BEGUN = 10 * MIB
# What was in flight may move again, and the part of a step that the comparison rounds away.
REPEATED = 5 * MIB


@dataclass
class Copy:
    """A copy under a rate cap, which `driver` runs."""

    source: Gateway
    destination: Gateway
    driver: Gateway
    content: bytes

    def arguments(self):
        ends = ((self.source, SOURCE), (self.destination, DESTINATION))
        return [
            "copy",
            *(name if at is self.driver else f"{at.address}/{name}" for at, name in ends),
        ]

    def transfer(self):
        transfers = self.driver.ctl_json("list", "transfers")
        return transfers[0] if transfers else {}

    def await_progress(self, amount=BEGUN):
        wait_until(lambda: int(self.transfer().get("transferred_bytes", 0)) >= amount, "progress")

    def begin(self):
        self.driver.ctl(*self.arguments(), "--no-wait")
        self.await_progress()

    def finish(self):
        self.source.ctl("update", "domain", DOMAIN, "--max-rate", 0)
        wait_until(lambda: self.transfer()["state"] != "running", "the copy to end")
        return self.transfer()

    def destination_state(self):
        return self.destination.ctl_json("get", "region", DESTINATION)["state"]

    def assert_whole(self):
        assert self.destination_state() == "ready"
        same = cat(self.destination, DESTINATION) == self.content
        assert same


@pytest.fixture
def make_copy(testbed, seed):
    def make(way):
        source = testbed.gateway()
        destination = source if way == "local" else testbed.gateway()
        content = random.Random(seed).randbytes(SIZE)
        put(source, SOURCE, content)
        source.ctl("update", "domain", DOMAIN, "--max-rate", "8MiB")
        return Copy(source, destination, destination if way == "pull" else source, content)

    return make


def carried(gateway):
    """Since the gateway started."""
    return gateway.metrics().total("weft_domain_carried_bytes_total")


def only_file(gateway):
    (file,) = (gateway.state_dir / "regions").glob("weft-*")
    return file


def overwrite(file, offset, content):
    with file.open("r+b") as opened:
        opened.seek(offset)
        opened.write(content)


@pytest.mark.parametrize(
    ("way", "end", "number"),
    [
        ("push", "source", signal.SIGKILL),
        ("push", "destination", signal.SIGKILL),
        ("pull", "source", signal.SIGTERM),
        ("pull", "destination", signal.SIGTERM),
        ("local", "source", signal.SIGKILL),
    ],
)
def test_a_copy_moves_little_again_after_a_restart(testbed, make_copy, way, end, number):
    copy = make_copy(way)
    command = testbed.spawn([BIN_DIR / "weftctl", *copy.arguments()], copy.driver.env)
    copy.await_progress()

    restarted = getattr(copy, end)
    restarted.restart(number)

    assert int(copy.finish()["transferred_bytes"]) == SIZE
    assert command.wait() == 0, command.log()
    copy.assert_whole()
    # Within a node, each byte counts at both ends.
    assert carried(restarted) <= (SIZE - BEGUN + REPEATED) * (2 if way == "local" else 1)


def test_a_copy_that_was_cancelled_is_completed_by_the_next(make_copy):
    copy = make_copy("push")
    copy.begin()
    copy.driver.ctl("cancel", "transfer", copy.transfer()["name"])
    copy.source.ctl("update", "domain", DOMAIN, "--max-rate", 0)

    copy.driver.ctl(*copy.arguments())

    copy.assert_whole()
    assert carried(copy.destination) <= SIZE + REPEATED


def test_a_source_that_changed_during_the_restart_is_copied_as_it_is_now(make_copy):
    copy = make_copy("pull")
    copy.begin()
    copy.destination.kill()
    overwrite(only_file(copy.source), 3 * MIB, b"another version")
    copy.content = cat(copy.source, SOURCE)

    copy.destination.start()

    assert copy.finish()["state"] == "succeeded"
    copy.assert_whole()


def test_a_destination_that_lost_its_memory_is_filled_from_the_start(make_copy):
    copy = make_copy("pull")
    copy.begin()
    copy.destination.kill()
    only_file(copy.destination).unlink()

    copy.destination.start()

    assert copy.finish()["state"] == "succeeded"
    copy.assert_whole()


def test_bytes_that_the_other_gateway_lost_in_its_restart_fail_the_copy(make_copy):
    copy = make_copy("push")
    copy.begin()
    copy.destination.kill()
    overwrite(only_file(copy.destination), MIB, bytes(4096))

    copy.destination.start()

    assert "checksum" in copy.finish()["error"]["message"]
    assert copy.destination_state() == "incomplete"
    copy.driver.ctl(*copy.arguments())
    copy.assert_whole()


def test_a_program_that_writes_behind_a_resumed_copy_fails_it(make_copy, connect):
    """The resumed copy has read the first bytes for its checksum, and must read them again."""
    copy = make_copy("pull")
    copy.begin()
    copy.destination.restart()
    copy.await_progress(BEGUN - REPEATED)

    program = connect(copy.source)
    with mmap.mmap(program.open_region("source").ok().fds[0], SIZE) as memory:
        memory[:15] = b"another version"
    program.close()

    assert "checksum" in copy.finish()["error"]["message"]
    assert copy.destination_state() == "incomplete"
