"""The three ways to carry out an operation: posted, blocking and as a coroutine."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TypeAlias

from . import _native
from ._blocking import NEVER, Deadline
from ._loop import Spinner, driver_of
from ._memory import Region, RemoteMemory, owner_of
from ._operation import Completion, Operation, Peer, result_by
from ._selections import Selection
from .errors import TimedOutError, TryAgainError

# In libweft's refusal of a write or a read whose peer has yet to read its notifications.
_CROWDED = "a full queue of notifications"
_CROWDED_PAUSE = 0.005

# A method of the native endpoint, whose name is the operation's. It returns a str that says why, if
# there is no room. Its first argument is where the operation goes, unless it is a receive.
Start: TypeAlias = Callable[..., _native.Posted | str]
Arguments: TypeAlias = tuple[object, ...]

_native.use_classes(Peer, Completion, Selection, RemoteMemory, Region)


class Calls:
    """Carries out the operations of one endpoint."""

    def __init__(self, endpoint: _native.Endpoint) -> None:
        self._endpoint = endpoint
        self._spinner = Spinner()
        # A token for each task that waits for room, which later tasks must not overtake.
        self._queued: set[object] = set()

    def post(self, start: Start, arguments: Arguments) -> Operation:
        posted = start(*arguments)
        if isinstance(posted, str):
            raise TryAgainError(posted)
        return Operation(self._endpoint, self._spinner, posted, start.__name__)

    def run(self, start: Start, arguments: Arguments, timeout: float | None) -> Completion:
        endpoint = self._endpoint
        deadline = NEVER if timeout is None else Deadline(timeout)
        posted = start(*arguments)
        if isinstance(posted, str):
            posted = self._post_by(start, arguments, deadline)
        try:
            if completion := endpoint.result(posted, 0) or result_by(endpoint, posted, deadline):
                return completion
        except BaseException:
            Operation(endpoint, self._spinner, posted, start.__name__)._abandon(in_hand=False)
            raise
        return Operation(endpoint, self._spinner, posted, start.__name__)._time_out(deadline)

    async def run_async(
        self, start: Start, arguments: Arguments, notifies: bool = False
    ) -> Completion:
        posted = None if self._queued else start(*arguments)
        if not isinstance(posted, _native.Posted):
            token = object()
            try:
                self._queued.add(token)
                posted = await self._post_in_turn(start, arguments, notifies)
            finally:
                self._queued.discard(token)
        operation = Operation(self._endpoint, self._spinner, posted, start.__name__)
        return await operation._wait_async(in_hand=False)

    def _post_by(self, start: Start, arguments: Arguments, deadline: Deadline) -> _native.Posted:
        while True:
            seen = self._endpoint.epoch()
            if not isinstance(attempt := start(*arguments), str):
                return attempt
            if not (time_slice := deadline.next_slice()):
                raise TimedOutError(
                    f"there was no room for the {start.__name__} in {deadline.timeout} s: {attempt}"
                )
            if _CROWDED in attempt:
                time_slice = min(time_slice, int(_CROWDED_PAUSE * 1e9))
            self._endpoint.wait(seen, time_slice)

    async def _post_in_turn(
        self, start: Start, arguments: Arguments, notifies: bool
    ) -> _native.Posted:
        # Tasks of one line wait for the same room, and must stay in order.
        line = "receive" if start.__name__ == "receive" else owner_of(arguments[0])
        driver = driver_of(self._endpoint)
        crowded = driver.turn((line, "crowded"))
        async with driver.turn(line):
            while not (notifies and crowded.locked()):
                seen = self._endpoint.epoch()
                if not isinstance(attempt := start(*arguments), str):
                    return attempt
                if _CROWDED in attempt:
                    break
                await driver.until(self._changed_since(seen), self._endpoint.listeners())
        # It waits aside, so that reads go on. No completion tells when the peer has room again.
        async with crowded:
            while isinstance(attempt := start(*arguments), str):
                await asyncio.sleep(_CROWDED_PAUSE)
        return attempt

    def _changed_since(self, seen: int) -> Callable[[], bool]:
        return lambda: self._endpoint.epoch() != seen
