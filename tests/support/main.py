"""How the demo and the benchmark end."""

import signal
import subprocess
import sys
from collections.abc import Callable

_ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def _unwind(number: int, _frame: object) -> None:
    # A second Ctrl-C must not cut the cleaning up short.
    for ending in _ENDING_SIGNALS:
        signal.signal(ending, signal.SIG_IGN)
    sys.exit(128 + number)


def run_main(main: Callable[[], None]) -> None:
    """Runs `main` so that signals unwind it, and failures end in a message, not a traceback."""
    for number in _ENDING_SIGNALS:
        signal.signal(number, _unwind)
    try:
        main()
    except (RuntimeError, OSError, subprocess.TimeoutExpired) as error:
        sys.exit(f"error: {error}")
