"""Waiting in asyncio, on the descriptors of an endpoint's queues."""

from __future__ import annotations

import asyncio
import contextlib
import fcntl
import os
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import TYPE_CHECKING

from . import _native
from .errors import ClosedError

if TYPE_CHECKING:
    from ._operation import Completion

# The numbers below are the standard streams', even while the program has closed them.
_FIRST_FREE = 3
# About what it costs a loop to go to sleep on a descriptor and be woken again.
_SPIN_NANOSECONDS = 100_000
_WAITS_WITHOUT_SPIN = 16

Listeners = set[Callable[[], None]]


class Spinner:
    """Catches a completion that comes soon, which spares the loop its sleep.

    That holds the loop up for a moment, so after a miss the next few waits do without it.
    """

    def __init__(self) -> None:
        self._waits_to_skip = 0

    async def result(self, endpoint: _native.Endpoint, posted: _native.Posted) -> Completion | None:
        if self._waits_to_skip > 0:
            self._waits_to_skip -= 1
            return None
        # Other tasks go first, since they may post more, or be what this one waits for.
        await asyncio.sleep(0)
        if self._waits_to_skip > 0:
            return None
        completion = endpoint.result(posted, _SPIN_NANOSECONDS)
        if completion is None:
            self._waits_to_skip = _WAITS_WITHOUT_SPIN
        return completion


class _Watch:
    """Has a loop read one of an endpoint's descriptors."""

    def __init__(self, descriptor: int, on_readable: Callable[[], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._process = os.getpid()
        # A copy, since the endpoint may close, and its number be reused, while the loop has it.
        self._descriptor = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE)
        self._loop.add_reader(self._descriptor, on_readable)

    def close(self) -> None:
        # A forked child shares the loop's epoll set with its parent.
        if self._process == os.getpid():
            self._loop.remove_reader(self._descriptor)
            os.close(self._descriptor)


@contextlib.contextmanager
def _wakeup(listeners: Listeners) -> Iterator[tuple[asyncio.Future[None], Callable[[], None]]]:
    """A future, and the listener by which any thread completes it."""
    loop = asyncio.get_running_loop()
    future: asyncio.Future[None] = loop.create_future()

    def complete() -> None:
        if not future.done():
            future.set_result(None)

    def listener() -> None:
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(complete)

    listeners.add(listener)
    try:
        yield future, complete
    finally:
        listeners.discard(listener)


class LoopDriver:
    """Takes an endpoint's completions in one loop, for as long as any of its tasks waits."""

    def __init__(self, endpoint: _native.Endpoint) -> None:
        self._endpoint = endpoint
        self._loop = asyncio.get_running_loop()
        self._waiters = 0
        self._watch: _Watch | None = None
        self._turns: weakref.WeakValueDictionary[Hashable, asyncio.Lock]
        self._turns = weakref.WeakValueDictionary()

    def turn(self, line: Hashable) -> asyncio.Lock:
        """Tasks that need the same thing queue for it, so that they keep their order."""
        return self._turns.setdefault(line, asyncio.Lock())

    async def until(self, happened: Callable[[], bool], listeners: Listeners) -> None:
        """Waits for what `listeners` are told of."""
        with _wakeup(listeners) as (future, _):
            self._waiters += 1
            try:
                if not happened():
                    self._start()
                    await future
            finally:
                self._waiters -= 1
                if self._waiters == 0 and self._watch is not None:
                    self._watch.close()
                    self._watch = None

    async def notification(self) -> Completion:
        async with self.turn("notification"):
            while True:
                # The endpoint's listeners hear when it closes.
                with _wakeup(self._endpoint.listeners()) as (future, complete):
                    if completion := self._endpoint.take_notification(0):
                        return completion
                    with contextlib.closing(_Watch(self._endpoint.descriptor(True), complete)):
                        if not self._endpoint.ready_to_sleep(True):
                            self._loop.call_soon(complete)
                        await future

    def _start(self) -> None:
        self._endpoint.poll()
        if self._watch is None:
            # An endpoint that is closing ends its operations by itself.
            with contextlib.suppress(ClosedError):
                self._watch = _Watch(self._endpoint.descriptor(False), self._take_completions)
                self._take_completions()

    def _take_completions(self) -> None:
        if self._watch is None:
            return
        with contextlib.suppress(ClosedError):
            self._endpoint.poll()
            if not self._endpoint.ready_to_sleep(False):
                self._loop.call_soon(self._take_completions)


# A driver lives while a task uses it, and until then keeps both parts of its key alive.
_drivers: weakref.WeakValueDictionary[tuple[int, int], LoopDriver] = weakref.WeakValueDictionary()


def driver_of(endpoint: _native.Endpoint) -> LoopDriver:
    key = id(endpoint), id(asyncio.get_running_loop())
    return _drivers.get(key) or _drivers.setdefault(key, LoopDriver(endpoint))
