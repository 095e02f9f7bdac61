"""Operations in flight, and how they end."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Generator
from dataclasses import dataclass
from typing import Any

from . import _native
from ._blocking import NEVER, Deadline
from ._loop import Spinner, driver_of
from .errors import TimedOutError

# How long a call that was cut short waits for its cancel. No peer can delay one nearly this long,
# but this node's gateway can, while it is stopped.
_CANCEL_PATIENCE = 1.0


@dataclass(frozen=True, repr=False, slots=True, weakref_slot=True)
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


@dataclass(frozen=True, slots=True)
class Completion:
    """The end of an operation, or a notification."""

    size: int
    """Bytes moved."""
    message_size: int
    """The whole message's length: more than `size` if it was truncated."""
    tag: int | None
    data: int | None
    """The number that the sender, writer or reader added."""
    _peer: Peer | None
    kind: str = "none"
    """Such as "send" or "read". A notification is a "remote_write" or a "remote_read"."""

    @property
    def peer(self) -> Peer:
        """The other end. An operation on a region has none."""
        if self._peer is None:
            raise AttributeError("this operation had no peer")
        return self._peer


def result_by(
    endpoint: _native.Endpoint, posted: _native.Posted, deadline: Deadline
) -> Completion | None:
    """Returns the completion or raises its error. None if it has not ended by the deadline."""
    while True:
        time_slice = deadline.next_slice()
        if (completion := endpoint.result(posted, time_slice)) or not time_slice:
            return completion


class Operation:
    """An operation that was accepted. Weft holds its buffers until it ends, whoever else lets go.

    Awaiting it gives what wait() does. Cancelling the task that awaits it cancels it too, if it is
    a read or has not begun. Any other goes on, to be awaited again or ended with cancel().
    """

    def __init__(
        self, endpoint: _native.Endpoint, spinner: Spinner, posted: _native.Posted, kind: str
    ) -> None:
        self._endpoint = endpoint
        self._spinner = spinner
        self._posted = posted
        self._kind = kind

    def done(self) -> bool:
        """Whether it has ended, in success or not. Never blocks."""
        if not self._posted.done():
            self._endpoint.poll()
        return self._posted.done()

    def wait(self, timeout: float | None = None) -> Completion:
        """Returns its completion or raises its error. After a timeout it is still in flight."""
        deadline = NEVER if timeout is None else Deadline(timeout)
        endpoint, posted = self._endpoint, self._posted
        if completion := endpoint.result(posted, 0) or result_by(endpoint, posted, deadline):
            return completion
        raise self._still_in_flight(deadline)

    def cancel(self) -> bool:
        """Ends it with CancelledError and frees its buffers. False if it was ending anyway.

        It waits for no peer. One that had begun may have taken effect, in part or whole, and a
        receive that had matched loses its message.
        """
        return self._start_cancel(in_hand=False) and self._ends_by(NEVER)

    def __await__(self) -> Generator[Any, None, Completion]:
        return self._wait_async(in_hand=True).__await__()

    def __repr__(self) -> str:
        return f"<weft.Operation {self._kind}, {'ended' if self._posted.done() else 'in flight'}>"

    async def _wait_async(self, in_hand: bool) -> Completion:
        endpoint, posted = self._endpoint, self._posted
        try:
            completion = endpoint.result(posted, 0) or await self._spinner.result(endpoint, posted)
            while completion is None:
                await self._end_async()
                completion = endpoint.result(posted, 0)
        except asyncio.CancelledError:
            if not endpoint.closed() and self._start_cancel(in_hand) and not self.done():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._end_async(), _CANCEL_PATIENCE)
            raise
        except BaseException:
            self._abandon(in_hand)
            raise
        return completion

    async def _end_async(self) -> None:
        await driver_of(self._endpoint).until(self._posted.done, self._posted.listeners())

    def _start_cancel(self, in_hand: bool) -> bool:
        """`in_hand` says that only a wait was cut short, and that the program has this object.

        Then what has begun goes on, unless it is a read. Aborting it could lose a message or leave
        its outcome unknown, and that is for the program to choose.
        """
        spare_begun = in_hand and self._kind != "read"
        return not self._posted.done() and self._endpoint.cancel(self._posted, spare_begun)

    def _abandon(self, in_hand: bool) -> bool:
        """Whether it was cancelled, and has ended."""
        if self._endpoint.closed() or not self._start_cancel(in_hand):
            return False
        return self._ends_by(Deadline(_CANCEL_PATIENCE))

    def _time_out(self, deadline: Deadline) -> Completion:
        """Ends a blocking call whose time is up."""
        if self._abandon(in_hand=True):
            raise TimedOutError(
                f"the {self._kind} did not end in {deadline.timeout} s, and was withdrawn"
            )
        if completion := self._endpoint.result(self._posted, 0):
            return completion
        raise self._still_in_flight(deadline)

    def _ends_by(self, deadline: Deadline) -> bool:
        while True:
            seen = self._endpoint.epoch()
            if self._posted.done():
                return True
            if not (time_slice := deadline.next_slice()):
                return self.done()
            self._endpoint.wait(seen, time_slice)

    def _still_in_flight(self, deadline: Deadline) -> TimedOutError:
        error = TimedOutError(
            f"the {self._kind} did not end in {deadline.timeout} s, and Weft still has its "
            "buffers; wait for this error's `operation`, or cancel that"
        )
        error.operation = self
        return error
