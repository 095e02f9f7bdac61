"""Waits that Ctrl-C can end. Python handles a signal only once libweft has returned."""

import threading
import time
from collections.abc import Callable
from typing import Self, TypeVar

from ._arguments import nanoseconds

T = TypeVar("T")

# The longest that a signal waits for its handler.
_SLICE_NANOSECONDS = 100_000_000


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        self.timeout = timeout
        self._end = time.monotonic_ns() + nanoseconds("timeout", timeout)

    def next_slice(self) -> int:
        """How many nanoseconds to wait next. 0 once the time is up."""
        return max(0, min(self._end - time.monotonic_ns(), _SLICE_NANOSECONDS))


# One serves all calls without a timeout, which spares them a look at the clock.
NEVER = Deadline(None)


def interruptibly(call: Callable[[], T]) -> T:
    """For calls that cannot be cut into slices, such as those to the gateway.

    Ctrl-C leaves the call to end in its own thread, and whatever it has opened then closes.
    """
    if threading.current_thread() is not threading.main_thread():
        return call()
    results: list[T] = []
    failures: list[BaseException] = []
    ended = threading.Lock()
    ended.acquire()

    def run(results: list[T]) -> None:
        try:
            results.append(call())
        except BaseException as error:
            failures.append(error)
        finally:
            ended.release()

    try:
        threading.Thread(target=run, args=[results], name="weft-call", daemon=True).start()
    except RuntimeError:  # The interpreter is exiting, or has no thread to spare.
        return call()
    try:
        # The signal may go to another thread, and then does not end this wait.
        while not ended.acquire(timeout=_SLICE_NANOSECONDS / 1e9):
            pass
        if failures:
            raise failures.pop()
        return results.pop()
    finally:
        del results  # A traceback that is kept must not keep a late result open.


class Closing:
    """Closes at the end of a `with` block."""

    def close(self) -> None:
        raise NotImplementedError

    def _leave(self) -> None:
        self.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._leave()
        except Exception as failure:
            if error is None:
                raise
            error.add_note(f"Closing {self!r} then failed too: {failure}")
