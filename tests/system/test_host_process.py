"""libweft works whatever its process does with descriptors, limits, clocks and threads."""

import os
import re
import resource
import time
from pathlib import Path

import pytest

from support import BUILD_DIR, LOCAL
from support.attach_client import Type
from support.waiting import TIMEOUT, wait_until

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MEMBERS_OFFSET = 3968  # PairLayout::kMembersOffset, in dataplane/formats/pair_layout.h.
PATIENCE_MS = int(TIMEOUT * 1000 / 2)


class Program:
    """A running weft-host-program."""

    def __init__(self, testbed, gateway, *prefix, env=None):
        command = [BUILD_DIR / "tests/weft-host-program"]
        self.process = testbed.spawn(command, gateway.env | (env or {}), LOCAL.within(*prefix))
        self.proc = Path(f"/proc/{self.process.pid}")
        self._told = 0

    def tell(self, *commands):
        for command in commands:
            self.process.tell(command)
            self._told += 1

    def answer(self):
        """The code and the text that the last command got. All before it have been answered."""

        def find():
            running = self.process.running
            answers = re.findall(r"^= (\w+): (.*)\n", self.process.log(), re.MULTILINE)
            if len(answers) == self._told:
                return answers[-1]
            assert running, f"the program ended with {self.process.wait()}"
            return None

        return wait_until(find, "the program's answer")

    def ask(self, command):
        self.tell(command)
        return self.answer()

    def do(self, *commands):
        for command in commands:
            code, text = self.ask(command)
            assert code == "ok", f"{command}: {code}: {text}"
        return text

    def wait(self, count=1):
        return self.ask(f"wait {count} {PATIENCE_MS}")

    def kib(self, field):
        return int(re.search(rf"{field}:\s+(\d+) kB", (self.proc / "status").read_text())[1])


@pytest.fixture
def start(testbed):
    """start(gateway, name, *prefix) is a program with one endpoint."""

    def start(gateway, name, *prefix, mode=""):
        program = Program(testbed, gateway, *prefix)
        program.do(f"attach {mode}", f"endpoint {name}")
        return program

    return start


def at(gateway, name):
    return f"{gateway.address}/default/default/{name}"


def exchange(sender, receiver, name, size=8):
    receiver.do(f"receive {size}")
    sender.do(f"send {name} {size}")
    receiver.tell(f"wait 1 {PATIENCE_MS}")
    assert sender.wait() == ("ok", "")
    assert receiver.answer() == ("ok", "")


@pytest.mark.parametrize("closed", ["before attaching", "after attaching"])
def test_closed_standard_streams_stay_closed(testbed, gateway, start, closed):
    other = start(gateway, "other")
    other.do("region theirs 4096")
    program = Program(testbed, gateway)
    steps = ["close-streams", "attach"]
    program.do(*(steps if closed == "before attaching" else reversed(steps)))
    program.do("region mine 4096", "log", "verify", "endpoint me", "descriptor", "open theirs")
    exchange(other, program, "me")
    gateway.restart()
    exchange(start(gateway, "newcomer"), program, "me")

    program.do("log", "verify")
    assert not {"0", "1", "2"} & set(os.listdir(program.proc / "fd"))


def test_every_descriptor_closes_on_exec_and_no_thread_takes_signals(gateway, start):
    program = start(gateway, "me", mode="progress")
    program.do("region mine 4096", "descriptor")
    exchange(start(gateway, "other"), program, "me")
    # The program's own are the streams, and its copies of two of them.
    ours = [path for path in (program.proc / "fdinfo").iterdir() if int(path.name) > 4]
    assert len(ours) > 10
    for path in ours:
        assert int(re.search(r"flags:\s+(\d+)", path.read_text())[1], 8) & os.O_CLOEXEC
    threads = [path for path in (program.proc / "task").iterdir() if path.name != program.proc.name]
    assert len(threads) == 2
    for thread in threads:
        blocked = int(re.search(r"SigBlk:\s+(\w+)", (thread / "status").read_text())[1], 16)
        assert blocked & 0x7FFFFFFF == 0x7FFBFEFF  # All but SIGKILL and SIGSTOP.


def test_a_receiver_short_of_descriptors_is_not_said_to_have_died(testbed, gateway, start):
    receiver = start(gateway, "receiver", "prlimit", "--nofile=64")
    receiver.do(*["receive 8"] * 80)
    receiver.tell(f"wait 80 {PATIENCE_MS}")
    senders = [Program(testbed, gateway) for _ in range(80)]
    for sender in senders:
        sender.tell("attach", "endpoint", "send receiver 8", f"wait 1 {PATIENCE_MS}")

    refused = [sender for sender in senders if sender.answer()[0] != "ok"]
    assert 16 <= len(refused) < 40
    for sender in refused:
        code, text = sender.answer()
        assert code == "resource_exhausted"
        assert re.search(r"default/default/receiver.*file descriptors \(ulimit -n\)", text)
    assert re.search(r"weft: .*no room.*64 file descriptors by ulimit -n", receiver.process.log())

    for sender in set(senders) - set(refused):
        sender.process.kill()
    for sender in refused:
        sender.do("send receiver 8")
        assert sender.wait() == ("ok", "")
    assert receiver.answer() == ("ok", "")


def test_a_peer_that_had_room_only_for_a_second_channel_finds_it_open(gateway, start, connect):
    program = start(gateway, "me")
    peer = connect(gateway)
    asker = peer.open("peer")
    (asked,) = peer.resolve("me").ok().take("40xQ")
    pairs = []
    for _ in range(2):
        peer.introduce(asker, asked).ok()
        pairs.append(peer.event(Type.INTRODUCTION).fds[0])

    def members():
        program.ask("wait 1 1")
        return [os.pread(pair, 1, MEMBERS_OFFSET)[0] for pair in pairs]

    wait_until(lambda: members() == [6, 2], "the program to withdraw from the first pair")
    os.pwrite(pairs[1], b"\3", MEMBERS_OFFSET)
    program.do("send peer 8")
    assert program.wait() == ("ok", "")


def test_an_inject_waits_for_a_descriptor_and_the_warning_raises_no_signal(gateway, start):
    receiver = start(gateway, "receiver", "prlimit", "--nofile=64")
    receiver.do("break-stderr", "receive 8", "hoard")
    sender = start(gateway, "sender")
    sender.do("inject receiver 8", "send receiver 16")
    assert sender.wait()[0] == "resource_exhausted"
    assert sender.ask("inject-now receiver")[0] == "resource_exhausted"
    code, text = receiver.ask("wait 1 1")
    assert code == "timed_out"
    assert re.search(r"no room for a channel to default/default/sender.*ulimit -n", text)

    receiver.do("release")
    sender.tell(f"wait 1 {PATIENCE_MS}")
    assert receiver.wait() == ("ok", "")
    assert sender.answer() == ("ok", "")
    sender.do("inject-now receiver")


def test_a_receiver_short_of_address_space_says_so(gateway, start):
    receiver, sender = start(gateway, "receiver"), start(gateway, "sender")
    _, hard = resource.prlimit(receiver.process.pid, resource.RLIMIT_AS)
    tight = receiver.kib("VmSize") * KIB + MIB
    resource.prlimit(receiver.process.pid, resource.RLIMIT_AS, (tight, hard))
    sender.do("send receiver 8")
    code, text = sender.wait()
    assert code == "resource_exhausted"
    assert "ulimit -v" in text
    resource.prlimit(receiver.process.pid, resource.RLIMIT_AS, (hard, hard))
    exchange(sender, receiver, "receiver")


def test_a_region_whose_descriptor_has_no_room_is_refused(gateway, start):
    start(gateway, "owner").do("region theirs 4096")
    program = start(gateway, "me", "prlimit", "--nofile=64")
    program.do("hoard")
    code, text = program.ask("open theirs")
    assert code == "resource_exhausted"
    assert "ulimit -n" in text
    program.do("release", "open theirs", "verify")


def test_a_program_that_takes_every_descriptor_comes_back_after_a_restart(gateway, remote, start):
    program = start(gateway, "me", "prlimit", "--nofile=64")
    far = start(remote, "far")
    gateway.stop()
    for _ in range(5):
        program.do("hoard")
        time.sleep(0.02)
    gateway.start()
    exchange(program, far, at(remote, "far"))


@pytest.mark.parametrize("limit", [100 * MIB, 2 * KIB])
def test_a_limit_on_the_size_of_files_has_no_effect(gateway, remote, start, limit):
    program = start(gateway, "me", "prlimit", f"--fsize={limit}")
    far = start(remote, "far")
    exchange(program, far, at(remote, "far"), 5 * MIB)
    exchange(far, program, at(gateway, "me"), 5 * MIB)
    program.do("receive 100000", "send me 100000", f"wait 2 {PATIENCE_MS}")
    program.do(f"region large {limit + MIB}")
    start(gateway, "other").do("open large", "verify")


def test_endpoints_fit_a_small_address_space_whatever_the_stack_limit(gateway, remote, start):
    program = start(gateway, "first", "prlimit", f"--as={GIB // 2}", f"--stack={GIB}")
    program.do(*["endpoint"] * 15)
    exchange(program, start(remote, "far"), at(remote, "far"), 5 * MIB)


def test_a_gateway_with_4_gib_of_address_space_holds_many_endpoints(testbed, remote, start):
    gateway = testbed.gateway(host=LOCAL.within("prlimit", f"--as={4 * GIB}"))
    program = start(gateway, "first", "prlimit", "--nofile=2048")
    program.do(*["endpoint"] * 150)
    exchange(program, start(remote, "far"), at(remote, "far"), 5 * MIB)


def test_reserved_space_is_not_locked_dumped_or_inherited(testbed, gateway, remote, start):
    program = Program(testbed, gateway, "prlimit", f"--memlock={8 * MIB}")
    program.do("lock-future", "attach", "endpoint", "endpoint me")
    exchange(start(gateway, "other"), program, "me")
    assert program.kib("RssShmem") < 1024
    exchange(program, start(remote, "far"), at(remote, "far"), 2 * MIB)

    smaps = (program.proc / "smaps").read_text()
    reserved = re.findall(r"memfd:weft-(?:uplink|pair|bounce).*?VmFlags:([^\n]*)", smaps, re.DOTALL)
    assert len(reserved) >= 3
    for flags in reserved:
        assert set(flags.split()) & {"lo", "dd", "dc"} == {"dd", "dc"}


def test_locking_memory_later_fills_little_of_an_endpoint(gateway, remote, start):
    program = start(gateway, "me")
    if program.ask("lock-current")[0] != "ok":
        pytest.skip("the limit on locked memory is too low")
    assert program.kib("RssShmem") < 5 * KIB
    exchange(program, start(remote, "far"), at(remote, "far"))


@pytest.mark.parametrize("mode", ["", "thread-safe", "progress"])
def test_a_thread_can_be_cancelled_in_any_wait(testbed, gateway, start, mode):
    program, other = start(gateway, "me", mode=mode), start(gateway, "other")
    program.do(f"chdir {testbed.directory}")
    exchange(other, program, "me")
    for wait in ("queue", "counter", "event", "peer", "name", "gateway"):
        program.do(f"cancel {wait} {3 if mode else 1}")
        exchange(other, program, "me")
    program.do("cancel-early")
    exchange(program, other, "other")


def shifted(seconds):
    """A prefix that puts a program in a time namespace."""
    prefix = ["unshare", "--map-root-user", "--time", f"--monotonic={seconds}"]
    if LOCAL.run(*prefix, "true", check=False).returncode != 0:
        pytest.skip("time namespaces are not available")
    return prefix


@pytest.mark.parametrize(("owner_shift", "gateway_shift"), [(3600, 0), (0, 3600), (7200, 3600)])
def test_a_grant_lasts_as_long_in_every_time_namespace(testbed, start, owner_shift, gateway_shift):
    gateway = testbed.gateway(host=LOCAL.within(*shifted(gateway_shift)))
    owner, reader = start(gateway, "owner", *shifted(owner_shift)), start(gateway, "reader")
    owner.do("region r 4096")
    lasting, brief = owner.do("grant 600000"), owner.do("grant 200")
    time.sleep(0.2)

    def read(key):
        reader.do(f"read owner {key} 4096")
        return reader.wait()[0]

    assert (read(lasting), read(brief)) == ("ok", "invalid_key")
    # The next gateway's clock is yet another.
    gateway.stop()
    gateway.host = LOCAL.within(*shifted(3600 - gateway_shift))
    gateway.start()
    assert (read(lasting), read(brief)) == ("ok", "invalid_key")


def test_a_changed_address_ends_posted_receives_with_the_cause(gateway, start):
    program = start(gateway, "me")
    program.do("receive 8")
    gateway.flags += ["--advertise", f"127.0.0.2:{gateway.port}"]
    gateway.stop()
    gateway.launch()
    code, text = program.wait()
    assert code == "gateway_unavailable"
    assert f"changed from {gateway.address} to 127.0.0.2:{gateway.port}" in text
    assert "changed from" in program.ask("receive 8")[1]

    program.do("attach", "endpoint me")
    exchange(start(gateway, "other"), program, "me")


def test_a_relative_socket_is_found_again_from_another_directory(testbed, gateway, start):
    program = Program(testbed, gateway, env={"WEFT_SOCKET": gateway.socket.name})
    program.do(f"chdir {gateway.socket.parent}", "attach", "endpoint me", "chdir /")
    gateway.restart()
    exchange(start(gateway, "other"), program, "me")
