"""Regions, registrations and grants, and the ways to name local and remote memory."""

from __future__ import annotations

import array
import ctypes
import enum
import math
import mmap
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Protocol, SupportsIndex, TypeAlias, TypeVar, Union

from . import _native
from ._arguments import nanoseconds, unsigned
from ._blocking import Closing, interruptibly
from ._operation import Peer, number_of
from .errors import InvalidArgumentError, OutOfRangeError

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
        element = numpy.dtype(dtype)
        if element.hasobject or element.itemsize == 0:
            raise InvalidArgumentError(f"a region cannot hold {element}; use a plain, sized type")
        if shape is None:
            shape = max(self.size - start, 0) // element.itemsize
        lengths = [
            unsigned("shape", n) for n in (shape if isinstance(shape, Iterable) else [shape])
        ]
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


@dataclass(frozen=True)
class RemoteMemory:
    """A peer's registration or grant."""

    peer: Peer
    key: int


M = TypeVar("M")
M_co = TypeVar("M_co", covariant=True)


@dataclass(frozen=True, eq=False)
class Selection(Generic[M_co]):
    """Parts of some memory, which count as one in their order. From pages() or ranges()."""

    memory: M_co
    _ranges: list[tuple[int, int]] = field(repr=False)

    @property
    def size(self) -> int:
        return sum(size for _, size in self._ranges)


def pages(
    memory: M,
    indices: Iterable[SupportsIndex],
    page_size: SupportsIndex,
    *,
    offset: SupportsIndex = 0,
    stride: SupportsIndex | None = None,
) -> Selection[M]:
    """Selects pages of a buffer, a region or a peer's memory, such as the rows of a matrix.

    Page i has `page_size` bytes and starts at `offset + i * stride`. The stride defaults to the
    page size. `indices` may be a NumPy array.
    """
    size = unsigned("page_size", page_size)
    if size == 0:
        raise InvalidArgumentError("page_size must be at least 1 byte")
    start = unsigned("offset", offset)
    step = size if stride is None else unsigned("stride", stride)
    listed = indices.tolist() if hasattr(indices, "tolist") else list(indices)
    if any(isinstance(index, bool) for index in listed):
        raise TypeError("indices must be integers; turn a mask into them with numpy.flatnonzero()")
    starts = [start + unsigned("a page index", index) * step for index in listed]
    unsigned("a page's offset", max(starts, default=0))
    return Selection(memory, [(at, size) for at in starts])


def ranges(memory: M, parts: Iterable[tuple[SupportsIndex, SupportsIndex]]) -> Selection[M]:
    """Selects (offset, size) ranges of a buffer, a region or a peer's memory."""
    return Selection(memory, [(unsigned("offset", at), unsigned("size", n)) for at, n in parts])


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
"""Anything with the buffer protocol that is C-contiguous."""
Buffers: TypeAlias = Buffer | Selection[Buffer] | Sequence[Buffer | Selection[Buffer]]
"""The local side of an operation."""
Target: TypeAlias = Region | RemoteMemory | Selection[Region | RemoteMemory]
"""The far side of a read, a write or an atomic."""


def pieces_of(buffers: Buffers) -> _native.Pieces:
    parts = buffers if isinstance(buffers, list | tuple) else [buffers]
    return [(it.memory, it._ranges) if isinstance(it, Selection) else (it, None) for it in parts]


def place_of(target: Target, offset: SupportsIndex, endpoint: _native.Endpoint) -> _native.Place:
    start = unsigned("offset", offset)
    memory, parts = (
        (target.memory, target._ranges) if isinstance(target, Selection) else (target, None)
    )
    if isinstance(memory, Region):
        return memory, 0, 0, start, parts
    if isinstance(memory, RemoteMemory):
        return None, number_of(memory.peer, endpoint), unsigned("key", memory.key), start, parts
    raise TypeError(f"the target must be a Region or a RemoteMemory, not {type(memory).__name__}")
