"""A completed send arrives, however its program ends and however long its receiver is busy."""

import asyncio
import signal
from pathlib import Path

import pytest

import weft
from support import wait_until
from support.holdings import holdings

TIMEOUT = 30
# More messages than the receiver's ring holds.
CROWD = 160

# Each sender is a process that sends its number, sees that complete, and ends.
SENDERS = """
    import signal, traceback
    peer, count, end = sys.argv[1], int(sys.argv[2]), sys.argv[3]

    def send(number):
        domain = weft.attach()
        endpoint = domain.create_endpoint()
        endpoint.send(endpoint.resolve(peer), number.to_bytes(4, "little") * 2048, timeout=60)
        if end == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        if end == "close":
            endpoint.close()
        os._exit(0)

    def reap():
        assert os.waitstatus_to_exitcode(os.wait()[1]) == (-signal.SIGKILL if end == "kill" else 0)

    for number in range(count):
        if number >= 16:
            reap()
        if os.fork() == 0:
            try:
                send(number)
            finally:
                traceback.print_exc()
                os._exit(1)
    for _ in range(min(count, 16)):
        reap()
"""


# Stopped, since a Python program otherwise polls on a thread of the library.
RECEIVER = """
    import signal
    domain = weft.attach(socket=sys.argv[1])
    endpoint = domain.create_endpoint("receiver")
    buffers = [bytearray(8192) for _ in range(int(sys.argv[2]))]
    receives = [endpoint.post_receive(buffer) for buffer in buffers]
    print("posted")
    if sys.argv[3] == "stop":
        os.kill(os.getpid(), signal.SIGSTOP)
    input()
    for arrived, receive in enumerate(receives):
        try:
            receive.wait(int(sys.argv[4]))
        except weft.TimedOutError:
            sys.exit(f"only {arrived} arrived")
    expected = [number.to_bytes(4, "little") * 2048 for number in range(len(buffers))]
    assert sorted(map(bytes, buffers)) == sorted(expected)
"""


def await_stopped(process):
    stat = Path(f"/proc/{process.pid}/stat")
    wait_until(lambda: ") T " in stat.read_text(), "the process to stop")


class Receiver:
    """Has its receives posted. If it is `busy`, it does not run before `expect_all`."""

    def __init__(self, script, gateway, count, busy):
        self.name, self.count = f"{gateway.address}/default/default/receiver", count
        self.process = script(RECEIVER, gateway.socket, count, "stop" if busy else "run", TIMEOUT)
        wait_until(lambda: "posted" in self.process.log(), "the receives")
        if busy:
            await_stopped(self.process)

    def expect_all(self):
        self.process.send_signal(signal.SIGCONT)
        self.process.tell("go on")
        assert self.process.wait(2 * TIMEOUT) == 0, self.process.log()


@pytest.fixture
def receiver(script):
    return lambda gateway, count=CROWD, busy=True: Receiver(script, gateway, count, busy)


@pytest.fixture
def send_and_end(script):
    def send_and_end(receiver, end="kill"):
        senders = script(SENDERS, receiver.name, receiver.count, end)
        assert senders.wait(timeout=300) == 0, senders.log()

    return send_and_end


@pytest.mark.parametrize(("count", "end"), [(1000, "kill"), (CROWD, "exit"), (CROWD, "close")])
def test_senders_end_while_their_receiver_computes(remote, receiver, send_and_end, count, end):
    busy = receiver(remote, count)
    send_and_end(busy, end)
    busy.expect_all()


@pytest.mark.parametrize("policy", ["shm,udp", "udp"])
def test_senders_end_on_their_receivers_node(gateway, receiver, send_and_end, policy):
    gateway.ctl("update", "fabric", "default", "--transport-policy", policy)
    # Over shm there is no room until the receiver's process has taken the channel up.
    local = receiver(gateway, busy="shm" not in policy)
    send_and_end(local)
    local.expect_all()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_receivers_gateway_restarts_after_the_senders_have_ended(
    remote, receiver, send_and_end, number
):
    busy = receiver(remote)
    send_and_end(busy)
    remote.restart(number)
    busy.expect_all()


def test_a_gateway_hands_undelivered_messages_to_its_successor(
    gateway, remote, receiver, send_and_end
):
    busy = receiver(remote)
    send_and_end(busy)
    gateway.restart()
    gateway.restart()
    busy.expect_all()


@pytest.mark.parametrize("end", [signal.SIGKILL, signal.SIGSTOP])
def test_a_send_outlasts_a_restart_that_its_program_never_sees(gateway, remote, script, end):
    source = """
        domain = weft.attach()
        endpoint = domain.create_endpoint()
        peer = endpoint.resolve(sys.argv[1])
        for message in (b"first", b"last"):
            endpoint.send(peer, message)
            print(message)
            input()
    """
    with weft.attach(socket=remote.socket) as far:
        endpoint, buffer = far.create_endpoint(), bytearray(8)
        sender = script(source, f"{remote.address}/{endpoint.name}")
        endpoint.receive(buffer, timeout=TIMEOUT)
        remote.process.send_signal(signal.SIGSTOP)
        sender.tell("go on")
        wait_until(lambda: "last" in sender.log(), "the send to complete")
        remote.kill()
        assert gateway.stop() == 0
        sender.send_signal(end)
        gateway.start()
        remote.start()
        assert buffer[: endpoint.receive(buffer, timeout=TIMEOUT).size] == b"last"


def test_a_receiver_is_told_when_a_sender_died_with_its_gateway(gateway, remote, script):
    source = """
        domain = weft.attach()
        endpoint = domain.create_endpoint()
        endpoint.send(endpoint.resolve(sys.argv[1]), b"x")
        input()
    """
    with weft.attach(socket=remote.socket) as far:
        endpoint, buffer = far.create_endpoint(), bytearray(8)
        for with_gateway in (False, True):
            sender = script(source, f"{remote.address}/{endpoint.name}")
            peer = endpoint.receive(buffer, timeout=TIMEOUT).peer
            if with_gateway:
                gateway.kill()
            sender.kill()
            if with_gateway:
                gateway.start()
            with pytest.raises(weft.PeerGoneError) as caught:
                endpoint.receive(buffer, source=peer, timeout=TIMEOUT)
            assert ("may be lost" in str(caught.value)) == with_gateway


def test_a_gateway_logs_the_messages_that_it_gives_up(gateway, remote, receiver, send_and_end):
    gateway.ctl("update", "fabric", "default", "--peer-timeout", "2s")
    send_and_end(receiver(remote))
    wait_until(lambda: holdings(gateway)["attachments"] == 0, "the senders to end")
    remote.kill()
    wait_until(lambda: "have ended may be lost" in gateway.log(), "the warning")


def test_unread_notifications_hold_up_no_read(pair):
    memory, word = bytearray(b"12345678"), bytearray(8)
    with pair.far.register(memory) as registration:
        target = weft.RemoteMemory(pair.to_b, registration.key)
        written = 0
        with pytest.raises(weft.TimedOutError, match="notifications that it has not read"):
            for written in range(10_000):
                pair.a.write(target, b"1", data=written, timeout=1)
        pair.a.read(target, word, timeout=TIMEOUT)
        assert word == memory

        async def write_and_read():
            write = asyncio.create_task(pair.a.write_async(target, b"1", data=written))
            await asyncio.sleep(0)
            await pair.a.read_async(target, word)
            assert not write.done()
            for number in range(written):
                assert pair.b.notification(TIMEOUT).data == number
            await write

        asyncio.run(asyncio.wait_for(write_and_read(), TIMEOUT))
        assert pair.b.notification(TIMEOUT).data == written
