"""Sending, receiving, and reaching the memory of others."""

from __future__ import annotations

import array
from functools import partial
from typing import SupportsIndex

from . import _native
from ._arguments import nanoseconds, optional_unsigned, text, unsigned
from ._atomics import AtomicOp
from ._blocking import Closing, Deadline, interruptibly
from ._calls import Calls
from ._loop import driver_of
from ._memory import Access, Buffer, Buffers, Grant, Region, Target
from ._operation import Completion, Operation, Peer
from .errors import TimedOutError


class Endpoint(Closing):
    """From Domain.create_endpoint() or open_endpoint(). Any threads and loops may share one.

    Each operation has three forms. `send` blocks; `post_send` returns an Operation at once, or
    raises TryAgainError if the queue is full; `send_async` is a coroutine. Ctrl-C or a cancelled
    task cancels the operation of the first or the last, begun or not. So does a timeout, if it is a
    read or has not begun. Otherwise the TimedOutError has it as its `operation`.
    """

    def __init__(self, native: _native.Endpoint) -> None:
        self._native = native
        self._calls = Calls(native)
        self.name = native.name()
        """F/D/E."""
        self.address = native.address()
        """Bytes by which any endpoint of the fabric can resolve this one, until it closes."""

    @property
    def closed(self) -> bool:
        return self._native.closed()

    def resolve(self, peer: str | bytes, timeout: float | None = 10) -> Peer:
        """Finds E in this domain, F/D/E on this node, HOST:PORT/F/D/E on another, or an address.

        For a name, it waits up to `timeout` for a program to open that endpoint.
        """
        if isinstance(peer, bytes | bytearray | memoryview):
            return Peer(self._native, self._native.resolve_address(bytes(peer)))
        find = partial(
            self._native.resolve_name, text("peer", peer), nanoseconds("timeout", timeout)
        )
        return Peer(self._native, interruptibly(find))

    def send(
        self,
        to: Peer,
        message: Buffers,
        *,
        tag: int | None = None,
        data: int | None = None,
        fence: bool = False,
        timeout: float | None = None,
    ) -> Completion:
        """Sends a message. One with a `tag` matches only a receive with a tag.

        `data` appears in the receiver's completion. With `fence`, this and later operations to the
        peer wait for earlier ones. A long send ends only once a receive has matched it.
        """
        return self._calls.run(self._native.send, (to, message, tag, data, fence), timeout)

    def post_send(
        self,
        to: Peer,
        message: Buffers,
        *,
        tag: int | None = None,
        data: int | None = None,
        fence: bool = False,
    ) -> Operation:
        return self._calls.post(self._native.send, (to, message, tag, data, fence))

    async def send_async(
        self,
        to: Peer,
        message: Buffers,
        *,
        tag: int | None = None,
        data: int | None = None,
        fence: bool = False,
    ) -> Completion:
        return await self._calls.run_async(self._native.send, (to, message, tag, data, fence))

    def receive(
        self,
        into: Buffers,
        *,
        tag: int | None = None,
        ignore: int = 0,
        source: Peer | None = None,
        timeout: float | None = None,
    ) -> Completion:
        """Receives a message. `ignore` has the bits of the tag that need not match."""
        return self._calls.run(self._native.receive, (into, tag, ignore, source), timeout)

    def post_receive(
        self, into: Buffers, *, tag: int | None = None, ignore: int = 0, source: Peer | None = None
    ) -> Operation:
        return self._calls.post(self._native.receive, (into, tag, ignore, source))

    async def receive_async(
        self, into: Buffers, *, tag: int | None = None, ignore: int = 0, source: Peer | None = None
    ) -> Completion:
        return await self._calls.run_async(self._native.receive, (into, tag, ignore, source))

    def read(
        self,
        source: Target,
        into: Buffers,
        *,
        offset: SupportsIndex = 0,
        data: int | None = None,
        notify: Peer | None = None,
        fence: bool = False,
        timeout: float | None = None,
    ) -> Completion:
        """Fills `into` from a region or a peer's memory, starting `offset` bytes in.

        With `data`, the peer gets a notification once every byte has been read, and may then change
        them. A region has no peer of its own, so name one in `notify`.
        """
        arguments = source, into, offset, data, notify, fence
        return self._calls.run(self._native.read, arguments, timeout)

    def post_read(
        self,
        source: Target,
        into: Buffers,
        *,
        offset: SupportsIndex = 0,
        data: int | None = None,
        notify: Peer | None = None,
        fence: bool = False,
    ) -> Operation:
        arguments = source, into, offset, data, notify, fence
        return self._calls.post(self._native.read, arguments)

    async def read_async(
        self,
        source: Target,
        into: Buffers,
        *,
        offset: SupportsIndex = 0,
        data: int | None = None,
        notify: Peer | None = None,
        fence: bool = False,
    ) -> Completion:
        arguments = source, into, offset, data, notify, fence
        return await self._calls.run_async(self._native.read, arguments, data is not None)

    def write(
        self,
        to: Target,
        source: Buffers,
        *,
        offset: SupportsIndex = 0,
        data: int | None = None,
        notify: Peer | None = None,
        fence: bool = False,
        timeout: float | None = None,
    ) -> Completion:
        """Writes to a region or a peer's memory, starting `offset` bytes in.

        With `data`, the peer gets a notification once every byte is there. A region has no peer of
        its own, so name one in `notify`.
        """
        arguments = to, source, offset, data, notify, fence
        return self._calls.run(self._native.write, arguments, timeout)

    def post_write(
        self,
        to: Target,
        source: Buffers,
        *,
        offset: SupportsIndex = 0,
        data: int | None = None,
        notify: Peer | None = None,
        fence: bool = False,
    ) -> Operation:
        arguments = to, source, offset, data, notify, fence
        return self._calls.post(self._native.write, arguments)

    async def write_async(
        self,
        to: Target,
        source: Buffers,
        *,
        offset: SupportsIndex = 0,
        data: int | None = None,
        notify: Peer | None = None,
        fence: bool = False,
    ) -> Completion:
        arguments = to, source, offset, data, notify, fence
        return await self._calls.run_async(self._native.write, arguments, data is not None)

    def atomic(
        self,
        target: Target,
        op: AtomicOp,
        operand: Buffer | None = None,
        *,
        offset: SupportsIndex = 0,
        compare: Buffer | None = None,
        result: Buffer | None = None,
        timeout: float | None = None,
    ) -> Completion:
        """Applies `op` to each element at the target. `result` gets the values from before.

        The arrays have one length and one type, which is also that of the target's elements.
        """
        arguments = target, AtomicOp(op).value, operand, offset, compare, result
        return self._calls.run(self._native.atomic, arguments, timeout)

    def post_atomic(
        self,
        target: Target,
        op: AtomicOp,
        operand: Buffer | None = None,
        *,
        offset: SupportsIndex = 0,
        compare: Buffer | None = None,
        result: Buffer | None = None,
    ) -> Operation:
        arguments = target, AtomicOp(op).value, operand, offset, compare, result
        return self._calls.post(self._native.atomic, arguments)

    async def atomic_async(
        self,
        target: Target,
        op: AtomicOp,
        operand: Buffer | None = None,
        *,
        offset: SupportsIndex = 0,
        compare: Buffer | None = None,
        result: Buffer | None = None,
    ) -> Completion:
        arguments = target, AtomicOp(op).value, operand, offset, compare, result
        return await self._calls.run_async(self._native.atomic, arguments)

    def fetch_add(
        self,
        target: Target,
        amount: int,
        *,
        offset: SupportsIndex = 0,
        timeout: float | None = None,
    ) -> int:
        """Adds to a signed 64-bit integer, and returns its value from before."""
        operand, result = array.array("q", [amount]), array.array("q", [0])
        self.atomic(target, AtomicOp.SUM, operand, offset=offset, result=result, timeout=timeout)
        return result[0]

    def notification(self, timeout: float | None = None) -> Completion:
        """Waits for the next write or read with `data` that was addressed to this endpoint."""
        deadline = Deadline(timeout)
        while True:
            time_slice = deadline.next_slice()
            if completion := self._native.take_notification(time_slice):
                return completion
            if not time_slice:
                raise TimedOutError(f"{self.name} got no notification in {timeout} s")

    async def notification_async(self) -> Completion:
        return await driver_of(self._native).notification()

    def grant(
        self,
        region: Region,
        access: Access = Access.READ,
        *,
        offset: SupportsIndex = 0,
        size: SupportsIndex | None = None,
        lifetime: float | None = None,
    ) -> Grant:
        """Opens part of a region of this node to peers, which count offsets from its start.

        It lasts until it or this endpoint closes, or for `lifetime` seconds.
        """
        if not isinstance(region, Region):
            raise TypeError(f"only a Region can be granted; register this {type(region).__name__}")
        key = self._native.grant(
            region,
            unsigned("offset", offset),
            optional_unsigned("size", size),
            Access(access).value,
            nanoseconds("lifetime", lifetime),
        )
        return Grant(self._native, region, key)

    def close(self, linger: float | None = 0) -> None:
        """Cancels unfinished operations. Completed sends still arrive.

        With `linger`, it waits that long until they are on their peers' nodes.
        """
        wait = nanoseconds("linger", linger)
        if not self.closed:
            interruptibly(partial(self._native.close, wait))

    def __repr__(self) -> str:
        return f"<weft.Endpoint {self.name}>"
