"""One exception for each of libweft's error codes."""

from __future__ import annotations

from typing import TYPE_CHECKING, ClassVar

from . import _native

if TYPE_CHECKING:
    from ._operation import Completion, Operation


class Error(Exception):
    """The base of Weft's exceptions. The message names the peer or region, and the cause."""

    code: ClassVar[str] = "unknown"
    """The kind of error, as the metrics spell it."""
    completion: Completion | None = None
    """What is known of the operation, if this is how one ended."""
    operation: Operation | None = None
    """After a timeout, the operation if it is still in flight."""

    def __reduce__(self) -> tuple[type[Error], tuple[object, ...]]:
        # The attributes above mean nothing in another process.
        return type(self), self.args


class TryAgainError(Error):
    """A queue is full, and nothing was accepted."""

    code = "try_again"


class TimedOutError(Error, TimeoutError):
    """A wait ended."""

    code = "timed_out"


class InvalidArgumentError(Error, ValueError):
    """The call can never succeed as written."""

    code = "invalid_argument"


class NotFoundError(Error, LookupError):
    """There is no such domain, endpoint or region."""

    code = "not_found"


class AlreadyExistsError(Error):
    """The name or key is taken."""

    code = "already_exists"


class PermissionDeniedError(Error, PermissionError):
    """A capability, right or secret is missing."""

    code = "permission_denied"


class ResourceExhaustedError(Error):
    """A quota or a limit of the system was reached."""

    code = "resource_exhausted"


class BusyError(Error):
    """The object is in use."""

    code = "busy"


class TruncatedError(Error):
    """The message was longer than the buffer. `completion.message_size` is its length."""

    code = "truncated"


class InvalidKeyError(Error):
    """No region, registration or grant has this key any more."""

    code = "invalid_key"


class OutOfRangeError(Error, IndexError):
    """A range lies outside the memory."""

    code = "out_of_range"


class CancelledError(Error):
    """This program or its peer cancelled the operation, or its endpoint closed."""

    code = "cancelled"


class PeerGoneError(Error, ConnectionError):
    """The peer closed its endpoint or died."""

    code = "peer_gone"


class PeerUnreachableError(Error, ConnectionError):
    """The peer's gateway stayed silent for too long."""

    code = "peer_unreachable"


class GatewayUnavailableError(Error, ConnectionError):
    """This node's gateway does not answer."""

    code = "gateway_unavailable"


class ProtocolError(Error):
    """The other side broke the protocol or shares no version of it."""

    code = "protocol_error"


class DataLossError(Error):
    """The region's memory was lost, or is only partly filled."""

    code = "data_loss"


class ClosedError(Error):
    """The handle was closed, deleted, or inherited through fork()."""

    code = "closed"


class InternalError(Error):
    """A system call failed unexpectedly."""

    code = "internal"


class OutcomeUnknownError(Error):
    """A gateway died with the operation, which may have taken effect."""

    code = "outcome_unknown"


class RejectedError(Error):
    """The other side refused the connection."""

    code = "rejected"


class NotSupportedError(Error):
    """This library, gateway or handle cannot do what was asked for."""

    code = "not_supported"


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__()}
_BY_NUMBER = {number: _BY_CODE.get(code, Error) for number, code in enumerate(_native.ERROR_CODES)}


def class_of(number: int) -> type[Error]:
    """The exception for a value of libweft's ErrorCode."""
    return _BY_NUMBER.get(number, Error)
