"""Threads and event loops that share an endpoint."""

import asyncio
import os
import selectors
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weft
from support import TIMEOUT, wait_until

ROUNDS = 200


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, TIMEOUT))


@pytest.fixture
def endless_slices(monkeypatch):
    """Threads no longer wake up for signals, which would hide a lost wake-up."""
    monkeypatch.setattr(weft._blocking, "_SLICE_NANOSECONDS", 10**15)


def test_threads_and_loops_share_two_endpoints(pair, endless_slices):
    def play(endpoint, peer, tag, serves):
        ball = np.zeros(1, int)
        for turn in range(ROUNDS):
            if turn % 2 == serves:
                endpoint.receive(ball, tag=tag, timeout=TIMEOUT)
            else:
                endpoint.send(peer, ball := ball + tag, tag=tag, timeout=TIMEOUT)
        return ball[0]

    async def play_async(endpoint, peer, tag, serves):
        ball = np.zeros(1, int)
        for turn in range(ROUNDS):
            if turn % 2 == serves:
                await endpoint.receive_async(ball, tag=tag)
            else:
                await endpoint.send_async(peer, ball := ball + tag, tag=tag)
        return ball[0]

    with ThreadPoolExecutor(10) as pool:
        games = []
        for side in ((pair.a, pair.to_b), (pair.b, pair.to_a)):
            serves = side[0] is pair.a
            games += [pool.submit(play, *side, tag, serves) for tag in (1, 2, 3)]
            games += [pool.submit(run, play_async(*side, tag, serves)) for tag in (4, 5)]
        scores = [game.result(TIMEOUT / 2) for game in games]
    assert scores == [ROUNDS * tag for tag in (1, 2, 3, 4, 5)] * 2


def test_closing_ends_the_waits_of_other_threads(domain):
    endpoint = domain.create_endpoint()
    buffer = bytearray(1)
    waits = [
        lambda: endpoint.receive(buffer),
        lambda: endpoint.post_receive(buffer).wait(),
        lambda: run(endpoint.receive_async(buffer)),
        lambda: run(endpoint.notification_async()),
        lambda: endpoint.resolve("nobody", TIMEOUT),
        endpoint.notification,
    ]
    with ThreadPoolExecutor(len(waits)) as pool:
        waiting = [pool.submit(wait) for wait in waits]
        wait_until(lambda: all(it.running() for it in waiting), "the threads")
        with pytest.raises(weft.TimedOutError):
            endpoint.receive(buffer, timeout=0.1)
        endpoint.close()
        for it in waiting:
            assert isinstance(it.exception(TIMEOUT / 2), weft.CancelledError | weft.ClosedError)
    buffer.clear()


def test_handles_may_close_while_threads_use_them(pair):
    owned, opened = pair.region(1 << 20)
    counts = [0] * 4

    def read(number):
        buffer = bytearray(owned.size)
        with pytest.raises((weft.ClosedError, weft.CancelledError)):
            while True:
                pair.a.read(opened, buffer, timeout=TIMEOUT)
                counts[number] += 1

    with ThreadPoolExecutor(6) as pool:
        work = [pool.submit(read, number) for number in range(4)]
        wait_until(lambda: min(counts) > 2, "reads")
        work += [pool.submit(opened.close), pool.submit(pair.a.close)]
        pair.near.close(force=True)
        for it in work:
            it.result(TIMEOUT)


def test_every_operation_can_be_awaited(pair):
    owned, opened = pair.region(1 << 20)
    sent, got = np.arange(1 << 17), np.zeros(1 << 17, int)

    async def main():
        note, _ = await asyncio.gather(
            pair.b.notification_async(), pair.a.write_async(opened, sent, data=3, notify=pair.to_b)
        )
        assert note.data == 3
        await pair.a.atomic_async(opened, weft.AtomicOp.SUM, np.array([5]))
        await pair.a.read_async(opened, got)
        assert got[0] == 5 and (got[1:] == sent[1:]).all()
        receive = pair.b.post_receive(got)
        await asyncio.gather(pair.a.send_async(pair.to_b, sent), receive)
        assert (await receive).size == owned.size and got[0] == 0
        with pytest.raises(weft.OutOfRangeError):
            await pair.a.read_async(opened, got, offset=1)

    run(main())


def test_more_tasks_than_the_queue_holds_keep_their_order(domain):
    a = domain.create_endpoint(send_queue_size=16)
    b = domain.create_endpoint(receive_queue_size=16)
    to_b = a.resolve(b.name)
    sent = np.arange(300 * 2048).reshape(300, -1)
    got = np.zeros_like(sent)

    async def main():
        await asyncio.gather(*(a.send_async(to_b, row) for row in sent), *map(b.receive_async, got))

    run(main())
    assert (got == sent).all()


def test_a_cancelled_task_withdraws_its_operation_or_keeps_its_pin(local):
    buffer = bytearray(1 << 20)

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(local.b.receive_async(buffer), 0.01)
        buffer.append(0)
        await local.a.send_async(local.to_b, b"kept")
        assert (await local.b.receive_async(buffer)).size == 4

        send = local.a.post_send(local.to_b, buffer)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(send, 0.01)
        with pytest.raises(BufferError):
            buffer.clear()
        await local.b.receive_async(bytearray(len(buffer)))
        await send
        buffer.clear()

    run(main())


def test_a_waiting_loop_sleeps_on_descriptors_and_gives_them_back(local):
    timeouts = []

    class Selector(selectors.DefaultSelector):
        def select(self, timeout=None):
            timeouts.append(timeout)
            return super().select(timeout)

    async def main():
        waits = asyncio.gather(local.b.receive_async(bytearray(1)), local.b.notification_async())
        await asyncio.sleep(0.5)
        assert len(timeouts) < 20
        assert len(selector.get_map()) == 3  # The loop has one of its own.
        timeouts.clear()
        loop.run_in_executor(None, wake)
        await waits
        assert set(timeouts) <= {0, None}
        assert len(selector.get_map()) == 1

    def wake():
        local.a.send(local.to_b, b"x")
        local.a.write(opened, b"x", data=1, notify=local.to_b)

    _owned, opened = local.region(1)
    selector = Selector()
    loop = asyncio.SelectorEventLoop(selector)
    try:
        loop.run_until_complete(main())
        open_files = len(os.listdir("/proc/self/fd"))
        timeouts.clear()
        loop.run_until_complete(main())
        assert len(os.listdir("/proc/self/fd")) == open_files
    finally:
        loop.close()


@pytest.mark.parametrize(
    "wait",
    [
        "last.wait()",
        "asyncio.run(endpoint.receive_async(bytearray(8), tag=0))",
        "while not last.done(): pass",
    ],
    ids=["blocking", "asyncio", "polling"],
)
def test_a_wait_behind_too_many_unexpected_messages_is_told_of(testbed, gateway, script, wait):
    limits = ("--max-unexpected-messages", "1024", "--peer-timeout", "1s")
    gateway.ctl("update", "fabric", "default", *limits)
    receiver = script(f"""
        import asyncio
        endpoint = weft.attach().create_endpoint("e")
        last = endpoint.post_receive(bytearray(8), tag=30_000)
        {wait}
    """)
    testbed.exercise(gateway, "send", peer="e", count=30_000, max_size=8)

    wait_until(lambda: "max_unexpected_messages" in receiver.log(), "a line that names the bound")

    assert receiver.log().startswith("weft: default/default/e holds ")
    assert receiver.running
