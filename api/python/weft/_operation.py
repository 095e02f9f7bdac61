"""Operations in flight, the ways to wait for them, and how they end."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator, Hashable
from dataclasses import dataclass
from typing import Any

from . import _native
from ._blocking import Deadline
from ._loop import driver_of
from .errors import InvalidArgumentError, TimedOutError, TryAgainError, class_of

# In libweft's refusal of a write whose peer has yet to read its notifications.
_CROWDED = "a full queue of notifications"
_CROWDED_PAUSE = 0.005


@dataclass(frozen=True, repr=False)
class Peer:
    """Another endpoint, as one endpoint knows it: from Endpoint.resolve() or a completion."""

    _endpoint: _native.Endpoint
    _number: int

    @property
    def name(self) -> str:
        """F/D/E, or HOST:PORT/F/D/E on another node. Until that is known, its number."""
        return self._endpoint.describe(self._number)[0]

    @property
    def address(self) -> bytes:
        return self._endpoint.describe(self._number)[1]

    @property
    def transport(self) -> str:
        """What carries the bytes: "shm", "udp", "efa", "verbs", or "none" without a route."""
        return self._endpoint.describe(self._number)[2]

    def __repr__(self) -> str:
        return f"<weft.Peer {self._number:#x}>"


def number_of(peer: Peer, endpoint: _native.Endpoint) -> int:
    if not isinstance(peer, Peer):
        raise TypeError(f"expected a Peer from Endpoint.resolve(), not {type(peer).__name__}")
    if peer._endpoint is not endpoint:
        raise InvalidArgumentError("this peer is another endpoint's; resolve its address here")
    return peer._number


@dataclass(frozen=True, slots=True)
class Completion:
    """The end of an operation, or a notification."""

    size: int
    """Bytes moved."""
    message_size: int
    """The whole message's length: more than `size` if it was truncated."""
    tag: int | None
    data: int | None
    """The number that the sender or writer added."""
    _peer: Peer | None

    @property
    def peer(self) -> Peer:
        """The other end. An operation on a region has none."""
        if self._peer is None:
            raise AttributeError("this operation had no peer")
        return self._peer


def conclude(endpoint: _native.Endpoint, outcome: _native.Outcome) -> Completion:
    """Returns the completion, or raises its error."""
    code, message, size, message_size, tag, data, peer = outcome
    completion = Completion(size, message_size, tag, data, Peer(endpoint, peer) if peer else None)
    if code == 0:
        return completion
    error = class_of(code)(message)
    error.completion = completion
    try:
        raise error
    finally:
        del error  # A cycle with its traceback would keep the callers' handles open.


class Operation:
    """An operation that was accepted. Weft holds its buffers until it ends, whoever else lets go.

    Awaiting it gives what wait() does. Cancelling the task that awaits it calls cancel().
    """

    def __init__(self, endpoint: _native.Endpoint, posted: _native.Posted, kind: str) -> None:
        self._endpoint = endpoint
        self._posted = posted
        self._kind = kind

    def done(self) -> bool:
        """Whether it has ended, in success or not. Never blocks."""
        if not self._posted.done():
            self._endpoint.poll()
        return self._posted.done()

    def wait(self, timeout: float | None = None) -> Completion:
        """Returns its completion or raises its error. After a timeout it is still in flight."""
        deadline = Deadline(timeout)
        if not self._ends_by(deadline):
            raise self._still_in_flight(deadline)
        return self._result()

    def cancel(self) -> bool:
        """Withdraws it if it has not begun, like an unmatched receive, and frees its buffers."""
        if self._posted.done() or not self._endpoint.cancel(self._posted):
            return False
        return self._ends_by(Deadline(None))

    def __await__(self) -> Generator[Any, None, Completion]:
        return self._wait_async().__await__()

    def __repr__(self) -> str:
        return f"<weft.Operation {self._kind}, {'ended' if self._posted.done() else 'in flight'}>"

    async def _wait_async(self) -> Completion:
        if not self.done():
            try:
                await driver_of(self._endpoint).until(self._posted.done, self._posted.listeners())
            except BaseException:
                self._abandon()
                raise
        return self._result()

    def _abandon(self) -> None:
        if not self._endpoint.closed():
            self.cancel()

    def _ends_by(self, deadline: Deadline) -> bool:
        while True:
            seen = self._endpoint.epoch()
            if self._posted.done():
                return True
            if not (time_slice := deadline.next_slice()):
                return self.done()
            self._endpoint.wait(seen, time_slice)

    def _result(self) -> Completion:
        outcome = self._posted.outcome()
        assert outcome is not None
        return conclude(self._endpoint, outcome)

    def _still_in_flight(self, deadline: Deadline) -> TimedOutError:
        error = TimedOutError(
            f"the {self._kind} did not end in {deadline.timeout} s, and Weft still has its buffers"
        )
        error.operation = self
        return error


@dataclass(slots=True)
class Request:
    """An operation that has not been posted yet, and the three ways to carry it out."""

    endpoint: _native.Endpoint
    kind: str
    line: Hashable
    """Requests of one line wait for the same room, and must stay in order."""
    start: Callable[[], _native.Posted]
    notifies: bool = False

    def post(self) -> Operation:
        try:
            posted = self.start()
        except TryAgainError:
            self.endpoint.poll()  # Operations that have ended keep their places until then.
            posted = self.start()
        return Operation(self.endpoint, posted, self.kind)

    def run(self, timeout: float | None) -> Completion:
        deadline = Deadline(timeout)
        operation = self._post_by(deadline)
        try:
            if operation._ends_by(deadline):
                return operation._result()
        except BaseException:
            operation._abandon()
            raise
        if operation.cancel():
            raise TimedOutError(f"the {self.kind} did not begin in {timeout} s, and was withdrawn")
        if operation.done():
            return operation._result()
        raise operation._still_in_flight(deadline)

    async def run_async(self) -> Completion:
        driver = driver_of(self.endpoint)
        crowded = driver.turn((self.line, "crowded"))
        operation = None
        async with driver.turn(self.line):
            while not (self.notifies and crowded.locked()):
                seen = self.endpoint.epoch()
                attempt = self._try_post()
                if isinstance(attempt, Operation):
                    operation = attempt
                if operation or _CROWDED in str(attempt):
                    break
                await driver.until(self._changed_since(seen), self.endpoint.listeners())
        if operation is None:
            # It waits aside, so that reads go on. No completion tells when the peer has room again.
            async with crowded:
                while not isinstance(attempt := self._try_post(), Operation):
                    await asyncio.sleep(_CROWDED_PAUSE)
            operation = attempt
        return await operation

    def _changed_since(self, seen: int) -> Callable[[], bool]:
        return lambda: self.endpoint.epoch() != seen

    def _try_post(self) -> Operation | str:
        """The operation, or why there is no room for it."""
        try:
            return self.post()
        except TryAgainError as refusal:
            return str(refusal)

    def _post_by(self, deadline: Deadline) -> Operation:
        while True:
            seen = self.endpoint.epoch()
            if isinstance(attempt := self._try_post(), Operation):
                return attempt
            if not (time_slice := deadline.next_slice()):
                raise TimedOutError(
                    f"there was no room for the {self.kind} in {deadline.timeout} s: {attempt}"
                )
            if _CROWDED in attempt:
                time_slice = min(time_slice, int(_CROWDED_PAUSE * 1e9))
            self.endpoint.wait(seen, time_slice)
