"""cancel() and cancelled tasks end operations that have begun, whoever has stopped."""

import asyncio
import contextlib
import os
import signal

import pytest

import weft
from support import TIMEOUT, wait_until

LONG = 4 << 20
# This is more than can leave before its receive has matched it.
HUGE = 40 << 20


@contextlib.contextmanager
def stopped(process):
    process.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


def cut_short_in_every_way(endpoint, kind, *far_side):
    """Each buffer is emptied afterwards, which raises BufferError if Weft still holds it."""

    def call(form, **options):
        size = 8 if kind == "atomic" else LONG
        buffer[:] = bytes(size)
        return getattr(endpoint, form)(*far_side, buffer, **options)

    buffer = bytearray()
    with pytest.raises(weft.TimedOutError) as caught:
        call(kind, timeout=0.02)
    # Only a read has no effect that its program might want to wait for.
    operation = caught.value.operation
    assert operation is None if kind == "read" else operation.cancel()
    buffer.clear()

    operation = call(f"post_{kind}")
    assert operation.cancel() and not operation.cancel()
    buffer.clear()
    with pytest.raises(weft.CancelledError, match="the program cancelled it"):
        operation.wait()

    async def time_out():
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(0.02):
                await call(f"{kind}_async")
        buffer.clear()

    asyncio.run(time_out())


@pytest.mark.parametrize("node", ["gateway", "remote"])
def test_operations_end_while_their_peer_is_stopped(request, script, gateway, domain, node):
    """That includes a read of a registration, whose pages must come free."""
    endpoint = domain.create_endpoint("parent")
    owner = script(
        f"""
        domain = weft.attach(socket=sys.argv[1])
        endpoint = domain.create_endpoint()
        registration = domain.register(bytearray(b"x" * {LONG}), key=1)
        scratch = domain.register(bytearray({LONG}), key=2)
        parent = endpoint.resolve(bytes.fromhex(sys.argv[2]))
        send = endpoint.post_send(parent, bytes({HUGE}), tag=1)
        endpoint.send(parent, b"")
        try:
            send.wait()
        except weft.CancelledError as error:
            assert "default/default/parent" in str(error)
            sys.exit(endpoint.receive(bytearray(8)).size)
        """,
        request.getfixturevalue(node).socket,
        endpoint.address.hex(),
    )
    peer = endpoint.receive(bytearray(), timeout=TIMEOUT).peer
    memory, scratch = weft.RemoteMemory(peer, 1), weft.RemoteMemory(peer, 2)
    with stopped(owner):
        cut_short_in_every_way(endpoint, "read", memory)
        cut_short_in_every_way(endpoint, "write", scratch)
        cut_short_in_every_way(endpoint, "atomic", scratch, weft.AtomicOp.SUM)
        cut_short_in_every_way(endpoint, "send", peer)
        with pytest.raises(weft.TimedOutError, match="still has its buffers") as caught:
            endpoint.receive(buffer := bytearray(HUGE), tag=1, timeout=0.02)
        assert caught.value.operation.cancel()
        buffer.clear()
        cut_short_in_every_way(endpoint, "read", weft.pages(memory, range(1023, -1, -1), 4096))
        abandoned = endpoint.post_read(memory, pages := bytearray(LONG))
        assert abandoned.cancel()
    endpoint.read(memory, got := bytearray(LONG), timeout=TIMEOUT)
    assert got == b"x" * LONG and not any(pages)
    # The cancelled sends have left nothing that could match ahead of this one.
    endpoint.send(peer, b"123")
    assert (owner.wait(), owner.log()) == (3, "")


def test_a_timeout_loses_no_message_that_has_matched(script, domain):
    endpoint = domain.create_endpoint("parent")
    sender = script(f"""
        endpoint = weft.attach().create_endpoint()
        send = endpoint.post_send(parent := endpoint.resolve("parent"), b"x" * {LONG}, tag=1)
        endpoint.send(parent, b"")
        send.wait()
    """)
    endpoint.receive(bytearray(), timeout=TIMEOUT)
    with stopped(sender):
        with pytest.raises(weft.TimedOutError) as caught:
            endpoint.receive(buffer := bytearray(LONG), tag=1, timeout=0.02)
        receive = caught.value.operation

        async def wait_a_little():
            await asyncio.wait_for(receive, 0.02)

        with pytest.raises(TimeoutError):
            asyncio.run(wait_a_little())
    assert receive.wait(TIMEOUT).size == LONG and buffer == b"x" * LONG
    assert (sender.wait(), sender.log()) == (0, "")


def test_operations_end_while_the_peers_gateway_is_stopped(distant, remote):
    _owned, opened = distant.region(LONG)
    distant.a.read(opened, bytearray(1), timeout=TIMEOUT)
    with stopped(remote.process):
        for kind in ("read", "write"):
            cut_short_in_every_way(distant.a, kind, opened)
        cut_short_in_every_way(distant.a, "atomic", opened, weft.AtomicOp.SUM)
    distant.a.read(opened, bytearray(LONG), timeout=TIMEOUT)


def test_a_timeout_keeps_the_buffer_while_this_nodes_gateway_may_touch_it(distant, gateway):
    _owned, opened = distant.region(LONG)
    distant.a.read(opened, buffer := bytearray(LONG), timeout=TIMEOUT)
    with stopped(gateway.process):
        with pytest.raises(weft.TimedOutError, match="still has its buffers") as caught:
            distant.a.read(opened, buffer, timeout=0.02)
        with pytest.raises(BufferError):
            buffer.clear()
    wait_until(caught.value.operation.done, "the cancelled read")
    buffer.clear()
