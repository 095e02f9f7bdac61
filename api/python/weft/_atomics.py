"""What an atomic does, and to which type of element."""

import enum
import sys

from ._memory import Buffer
from .errors import InvalidArgumentError


class AtomicOp(enum.Enum):
    """The swaps store the operand where `compare RELATION target` holds, and need a result."""

    MIN = 0
    MAX = 1
    SUM = 2
    PRODUCT = 3
    LOGICAL_OR = 4
    LOGICAL_AND = 5
    BIT_OR = 6
    BIT_AND = 7
    LOGICAL_XOR = 8
    BIT_XOR = 9
    READ = 10
    WRITE = 11
    SWAP_IF_EQUAL = 12
    SWAP_IF_NOT_EQUAL = 13
    SWAP_IF_LESS_OR_EQUAL = 14
    SWAP_IF_LESS = 15
    SWAP_IF_GREATER_OR_EQUAL = 16
    SWAP_IF_GREATER = 17
    MASKED_SWAP = 18


# In the order of libweft's DataType.
_TYPES = [
    *(f"{kind}{bits}" for bits in (8, 16, 32, 64) for kind in ("int", "uint")),
    *("float32", "float64"),
]
_KINDS = {
    letter: kind
    for kind, letters in {"int": "bhilqn", "uint": "BHILQN", "float": "fd"}.items()
    for letter in letters
}
_NATIVE_ORDER = "@=<" if sys.byteorder == "little" else "@=>!"


def _type_name(buffer: Buffer) -> str:
    with memoryview(buffer) as view:  # type: ignore[arg-type]
        kind = _KINDS.get(view.format.lstrip(_NATIVE_ORDER))
        if kind is None:
            raise InvalidArgumentError(
                f"atomics take {', '.join(_TYPES)} in this machine's byte order, "
                f"not the format {view.format!r}"
            )
        return f"{kind}{8 * view.itemsize}"


def data_type_of(*buffers: Buffer | None) -> int:
    names = {_type_name(buffer) for buffer in buffers if buffer is not None}
    if not names:
        raise InvalidArgumentError("an atomic needs an operand or a result")
    if len(names) > 1:
        raise InvalidArgumentError(
            f"an atomic's arrays must have one type, not {' and '.join(sorted(names))}"
        )
    return _TYPES.index(names.pop())
