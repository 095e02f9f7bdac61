"""Sending, receiving, and reaching the memory of others."""

from __future__ import annotations

import array
from collections.abc import Hashable
from functools import partial
from typing import SupportsIndex

from . import _native
from ._arguments import nanoseconds, optional_unsigned, text, unsigned
from ._atomics import AtomicOp, data_type_of
from ._blocking import Closing, Deadline, interruptibly
from ._loop import driver_of
from ._memory import Access, Buffer, Buffers, Grant, Region, Target, pieces_of, place_of
from ._operation import Completion, Operation, Peer, Request, conclude, number_of
from .errors import TimedOutError

_ANY_PEER = 0


class Endpoint(Closing):
    """From Domain.create_endpoint() or open_endpoint(). Any threads and loops may share one.

    Each operation has three forms. `send` blocks; `post_send` returns an Operation at once, or
    raises TryAgainError if the queue is full; `send_async` is a coroutine. After a timeout, Ctrl-C
    or a cancelled task, the first and the last withdraw the operation if it has not begun.
    """

    def __init__(self, native: _native.Endpoint) -> None:
        self._native = native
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
        return self._send(to, message, tag, data, fence).run(timeout)

    def post_send(
        self,
        to: Peer,
        message: Buffers,
        *,
        tag: int | None = None,
        data: int | None = None,
        fence: bool = False,
    ) -> Operation:
        return self._send(to, message, tag, data, fence).post()

    async def send_async(
        self,
        to: Peer,
        message: Buffers,
        *,
        tag: int | None = None,
        data: int | None = None,
        fence: bool = False,
    ) -> Completion:
        return await self._send(to, message, tag, data, fence).run_async()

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
        return self._receive(into, tag, ignore, source).run(timeout)

    def post_receive(
        self, into: Buffers, *, tag: int | None = None, ignore: int = 0, source: Peer | None = None
    ) -> Operation:
        return self._receive(into, tag, ignore, source).post()

    async def receive_async(
        self, into: Buffers, *, tag: int | None = None, ignore: int = 0, source: Peer | None = None
    ) -> Completion:
        return await self._receive(into, tag, ignore, source).run_async()

    def read(
        self,
        source: Target,
        into: Buffers,
        *,
        offset: SupportsIndex = 0,
        fence: bool = False,
        timeout: float | None = None,
    ) -> Completion:
        """Fills `into` from a region or a peer's memory, starting `offset` bytes in."""
        return self._read(source, into, offset, fence).run(timeout)

    def post_read(
        self, source: Target, into: Buffers, *, offset: SupportsIndex = 0, fence: bool = False
    ) -> Operation:
        return self._read(source, into, offset, fence).post()

    async def read_async(
        self, source: Target, into: Buffers, *, offset: SupportsIndex = 0, fence: bool = False
    ) -> Completion:
        return await self._read(source, into, offset, fence).run_async()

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
        return self._write(to, source, offset, data, notify, fence).run(timeout)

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
        return self._write(to, source, offset, data, notify, fence).post()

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
        return await self._write(to, source, offset, data, notify, fence).run_async()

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
        return self._atomic(target, op, operand, offset, compare, result).run(timeout)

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
        return self._atomic(target, op, operand, offset, compare, result).post()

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
        return await self._atomic(target, op, operand, offset, compare, result).run_async()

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
        """Waits for the next write with `data` that was addressed to this endpoint."""
        deadline = Deadline(timeout)
        while True:
            time_slice = deadline.next_slice()
            if outcome := self._native.take_notification(time_slice):
                return conclude(self._native, outcome)
            if not time_slice:
                raise TimedOutError(f"{self.name} got no notification in {timeout} s")

    async def notification_async(self) -> Completion:
        return conclude(self._native, await driver_of(self._native).notification())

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

    def _send(
        self, to: Peer, message: Buffers, tag: int | None, data: int | None, fence: bool
    ) -> Request:
        peer = number_of(to, self._native)
        options = optional_unsigned("tag", tag), optional_unsigned("data", data), bool(fence)
        start = partial(self._native.send, peer, pieces_of(message), *options)
        return Request(self._native, "send", peer, start)

    def _receive(self, into: Buffers, tag: int | None, ignore: int, source: Peer | None) -> Request:
        options = optional_unsigned("tag", tag), unsigned("ignore", ignore), self._or_any(source)
        start = partial(self._native.receive, pieces_of(into), *options)
        return Request(self._native, "receive", "receive", start)

    def _read(self, source: Target, into: Buffers, offset: SupportsIndex, fence: bool) -> Request:
        place = place_of(source, offset, self._native)
        start = partial(self._native.read, place, pieces_of(into), (None, _ANY_PEER, bool(fence)))
        return Request(self._native, "read", _line_to(place), start)

    def _write(
        self,
        to: Target,
        source: Buffers,
        offset: SupportsIndex,
        data: int | None,
        notify: Peer | None,
        fence: bool,
    ) -> Request:
        place = place_of(to, offset, self._native)
        extras = optional_unsigned("data", data), self._or_any(notify), bool(fence)
        start = partial(self._native.write, place, pieces_of(source), extras)
        return Request(self._native, "write", _line_to(place), start, notifies=data is not None)

    def _atomic(
        self,
        target: Target,
        op: AtomicOp,
        operand: Buffer | None,
        offset: SupportsIndex,
        compare: Buffer | None,
        result: Buffer | None,
    ) -> Request:
        place = place_of(target, offset, self._native)
        kind = AtomicOp(op).value, data_type_of(operand, compare, result)
        arrays = [[] if it is None else pieces_of(it) for it in (operand, compare, result)]
        start = partial(self._native.atomic, place, *kind, *arrays, (None, _ANY_PEER, False))
        return Request(self._native, "atomic", _line_to(place), start)

    def _or_any(self, peer: Peer | None) -> int:
        return _ANY_PEER if peer is None else number_of(peer, self._native)


def _line_to(place: _native.Place) -> Hashable:
    region, peer, *_ = place
    return peer if region is None else region
