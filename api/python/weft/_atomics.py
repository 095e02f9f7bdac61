"""What an atomic does."""

import enum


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
