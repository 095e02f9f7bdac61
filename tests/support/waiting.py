"""Waiting on conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

# Seconds. Generous, since it is only reached when something is broken.
TIMEOUT = 60.0

T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = TIMEOUT) -> T:
    """Calls `condition` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    pause = 0.002
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what}")
        time.sleep(pause)
        pause = min(2 * pause, 0.1)
    return result
