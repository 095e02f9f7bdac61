"""The ways to name parts of local and remote memory."""

from __future__ import annotations

import array
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Generic, SupportsIndex, TypeAlias, TypeVar

from . import _native
from ._arguments import unsigned
from .errors import InvalidArgumentError, OutOfRangeError

if TYPE_CHECKING:
    import numpy
    from numpy.typing import DTypeLike

    from ._memory import Buffer

M = TypeVar("M")
M_co = TypeVar("M_co", covariant=True)
_Index: TypeAlias = SupportsIndex | slice | EllipsisType


@dataclass(frozen=True, eq=False, slots=True, weakref_slot=True)
class Selection(Generic[M_co]):
    """Parts of some memory, which count as one in their order. From pages(), ranges(), shaped()."""

    memory: M_co
    _parts: _native.Parts = field(repr=False)

    @property
    def size(self) -> int:
        return self._parts.size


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
    page size. `indices` may be a NumPy array. A rising `range` costs the same whatever its length.
    """
    size = unsigned("page_size", page_size)
    if size == 0:
        raise InvalidArgumentError("page_size must be at least 1 byte")
    start = unsigned("offset", offset)
    step = size if stride is None else unsigned("stride", stride)
    if isinstance(indices, range) and indices and indices.step > 0 and indices.step * step >= size:
        first = start + unsigned("a page index", indices[0]) * step
        last = unsigned("a page's offset", start + indices[-1] * step)
        gap = indices.step * step if last != first else size
        count = unsigned("the number of pages", (last - first) // gap + 1)
        return Selection(memory, _native.Parts.of_stride(first, size, gap, count))
    packed, highest = _packed(indices)
    unsigned("a page's offset", start + highest * step)
    return Selection(memory, _native.Parts.of_pages(packed, start, size, step))


def _packed(indices: Any) -> tuple[Buffer, int]:
    """The indices as unsigned 64-bit integers, and the highest of them."""
    kind = getattr(getattr(indices, "dtype", None), "kind", None)
    if kind in ("i", "u") and hasattr(indices, "__array_interface__") and indices.ndim == 1:
        # A negative index becomes a huge one, so one pass finds both.
        packed = indices.astype("=u8", order="C")
        highest = int(packed.max(initial=0))
        if kind == "i" and highest >> 63:
            unsigned("a page index", indices.min())
        return packed, highest
    listed = indices.tolist() if hasattr(indices, "tolist") else list(indices)
    if bool in set(map(type, listed)):
        raise TypeError("indices must be integers; turn a mask into them with numpy.flatnonzero()")
    try:
        packed = array.array("Q", listed)
    except (OverflowError, TypeError):
        # This is many times slower, but it says which index is wrong, and why.
        packed = array.array("Q", [unsigned("a page index", index) for index in listed])
    return packed, max(packed, default=0)


def ranges(memory: M, parts: Iterable[tuple[SupportsIndex, SupportsIndex]]) -> Selection[M]:
    """Selects (offset, size) ranges of a buffer, a region or a peer's memory."""
    checked = [(unsigned("offset", at), unsigned("size", n)) for at, n in parts]
    return Selection(memory, _native.Parts.of_ranges(checked))


@dataclass(frozen=True, eq=False)
class Shaped(Generic[M_co]):
    """Memory that holds an array in C order. Indexing it as NumPy would gives a Selection."""

    memory: M_co
    dtype: numpy.dtype[Any]
    shape: tuple[int, ...]
    offset: int

    def __getitem__(self, key: _Index | tuple[_Index, ...]) -> Selection[M_co]:
        first, axes = self.offset, []
        for axis, index in enumerate(self._one_for_each_axis(key)):
            length = self.shape[axis]
            step = math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize
            if isinstance(index, slice):
                taken = range(length)[index]
                first += taken[0] * step if taken else 0
                axes.append((len(taken), taken.step * step if len(taken) > 1 else 0))
            elif -length <= index < length:
                first += index % length * step
            else:
                raise OutOfRangeError(f"index {index} lies outside axis {axis}, which has {length}")
        return Selection(self.memory, _native.Parts.of_array(first, self.dtype.itemsize, axes))

    def _one_for_each_axis(self, key: _Index | tuple[_Index, ...]) -> list[int | slice]:
        given = key if isinstance(key, tuple) else (key,)
        gaps = [at for at, index in enumerate(given) if index is ...]
        indices = [_basic(index) for index in given if index is not ...]
        if len(gaps) > 1 or len(indices) > len(self.shape):
            raise OutOfRangeError(f"{key} is no index of an array of {len(self.shape)} axes")
        at = gaps[0] if gaps else len(indices)
        return indices[:at] + [slice(None)] * (len(self.shape) - len(indices)) + indices[at:]


def _basic(index: object) -> int | slice:
    if isinstance(index, slice):
        return index
    is_one_number = not isinstance(index, bool) and getattr(index, "ndim", 0) == 0
    if isinstance(index, SupportsIndex) and is_one_number:
        return operator.index(index)
    raise TypeError(
        f"an index must be an integer, a slice or ..., not {type(index).__name__}; "
        "select listed rows with weft.pages()"
    )


def shaped(
    memory: M, dtype: DTypeLike, shape: int | Sequence[int], *, offset: SupportsIndex = 0
) -> Shaped[M]:
    """Describes the array that a region or a peer's memory holds from `offset` on, to be sliced.

    `shaped(region, "float32", (4096, 1024))[:, 256:512]` selects a quarter of each row.
    """
    element, lengths, start = element_type(dtype), lengths_of(shape), unsigned("offset", offset)
    unsigned("the array's end", start + math.prod(n or 1 for n in lengths) * element.itemsize, 63)
    return Shaped(memory, element, lengths, start)


def element_type(dtype: DTypeLike) -> numpy.dtype[Any]:
    import numpy

    element = numpy.dtype(dtype)
    if element.hasobject or element.itemsize == 0:
        raise InvalidArgumentError(f"a region cannot hold {element}; use a plain, sized type")
    return element


def lengths_of(shape: int | Sequence[int]) -> tuple[int, ...]:
    return tuple(unsigned("shape", n) for n in (shape if isinstance(shape, Iterable) else [shape]))
