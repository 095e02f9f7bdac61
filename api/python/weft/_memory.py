"""Regions, registrations and grants, and what operations take as their two sides."""

from __future__ import annotations

import array
import ctypes
import enum
import math
import mmap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex, TypeAlias, Union

from . import _native
from ._arguments import nanoseconds, unsigned
from ._blocking import Closing, interruptibly
from ._operation import Peer
from ._selections import Selection, element_type, lengths_of
from .errors import OutOfRangeError

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


class Access(enum.Flag):
    """What others may do with memory. A region cannot be WRITE alone."""

    NONE = 0
    READ = 1
    WRITE = 2
    READ_WRITE = 3


class Region(_native.Region, Closing):
    """Shared memory that peers read and write with no help from its owner.

    `name` is F/D/R, or HOST:PORT/F/D/R on another node, and `size` is in bytes. If it is `mapped`,
    it is also a writable buffer.
    """

    @property
    def access(self) -> Access:
        """What this handle may do."""
        return Access(self._access)

    @property
    def closed(self) -> bool:
        return self._closed()

    def view(self) -> memoryview:
        """Its bytes, with no copy."""
        return memoryview(self)  # type: ignore[arg-type]

    def array(
        self,
        dtype: DTypeLike = "uint8",
        shape: int | Sequence[int] | None = None,
        *,
        offset: SupportsIndex = 0,
    ) -> NDArray[Any]:
        """A NumPy array on its bytes from `offset`, with no copy. By default, as long as fits."""
        import numpy

        start = unsigned("offset", offset)
        element = element_type(dtype)
        if shape is None:
            shape = max(self.size - start, 0) // element.itemsize
        lengths = lengths_of(shape)
        size = math.prod(lengths) * element.itemsize
        if start + size > self.size:
            raise OutOfRangeError(
                f"{size} bytes at offset {start} lie outside the {self.size} bytes of {self.name}"
            )
        return numpy.ndarray(lengths, element, self.view(), start)

    def generation(self) -> int:
        """Rises with each copy or write that the gateway makes over this mapped region.

        Raises DataLossError while the region is not whole. What you take from a view is of one
        version if this gives the same number before and after.
        """
        return self._generation()

    def commit(self) -> None:
        """Makes a draft appear under its name. Raises BusyError while an operation uses it."""
        interruptibly(self._commit)

    def close(self) -> None:
        """Closes it once no operation of this program uses it.

        That deletes a region that was made here, unless it is retained and committed.
        Views stay valid. Their memory is freed when they and this object have gone.
        """
        if not self.closed:
            interruptibly(self._close)

    def __repr__(self) -> str:
        return f"<weft.Region {self.name}, {self.size} bytes>"


class Registration(Closing):
    """A buffer of this program, open to the peers that have `key`. From Domain.register()."""

    def __init__(self, native: _native.Registration) -> None:
        self._native = native
        self.key = native.key()

    @property
    def closed(self) -> bool:
        return self._native.closed()

    def close(self) -> None:
        """By its return, Weft touches the buffer no more."""
        if not self.closed:
            interruptibly(self._native.close)


class Grant(Closing):
    """Part of a region, open to the peers that have `key`. From Endpoint.grant()."""

    def __init__(self, endpoint: _native.Endpoint, region: Region, key: int) -> None:
        self._endpoint = endpoint
        self._region: Region | None = region  # Dropping the region would end the grant.
        self.key = key

    def close(self, timeout: float | None = None) -> None:
        """Refuses new accesses at once, and waits for those under way. Repeat after a timeout."""
        wait = nanoseconds("timeout", timeout)
        if self._region is not None and not self._endpoint.closed():
            interruptibly(lambda: self._endpoint.revoke(self.key, wait))
        self._region = None


@dataclass(frozen=True, slots=True, weakref_slot=True)
class RemoteMemory:
    """A peer's registration or grant."""

    peer: Peer
    key: int


class _NumPyArray(Protocol):
    @property
    def __array_interface__(self) -> Any: ...


class _Exporter(Protocol):
    def __buffer__(self, flags: int, /) -> memoryview: ...


Buffer: TypeAlias = Union[
    bytes,
    bytearray,
    memoryview,
    mmap.mmap,
    "array.array[Any]",
    "ctypes.Array[Any]",
    _NumPyArray,
    _Exporter,
]
"""Anything with the buffer protocol. The elements of a view with gaps count in C order."""
Buffers: TypeAlias = Buffer | Selection[Buffer] | Sequence[Buffer | Selection[Buffer]]
"""The local side of an operation."""
Target: TypeAlias = (
    Region
    | RemoteMemory
    | Selection[Region | RemoteMemory]
    | Sequence[Selection[Region | RemoteMemory]]
)
"""The far side of a read, a write or an atomic."""


def owner_of(target: object) -> Peer | Region | None:
    """The peer or the region that an operation goes to. None if the target is not valid."""
    if isinstance(target, list | tuple) and target:
        target = target[0]
    if isinstance(target, Selection):
        target = target.memory
    if isinstance(target, RemoteMemory):
        target = target.peer
    return target if isinstance(target, Peer | Region) else None
