"""Finding and running programs."""

import os
import shlex
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .waiting import TIMEOUT, wait_until

ROOT = Path(__file__).resolve().parents[2]
BUILD_DIR = Path(os.environ.get("WEFT_BUILD_DIR", ROOT / "build"))
BIN_DIR = Path(os.environ.get("WEFT_BIN_DIR", BUILD_DIR / "bin"))
WITHOUT_CMA = BUILD_DIR / "tests/weft-without-cma"
CACHE_DIR = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft"

# Debian keeps ip and nft off the PATH of ordinary users.
_PATH = os.environ.get("PATH", os.defpath) + ":/usr/sbin:/sbin"


def find_tool(name: str) -> str | None:
    """Looks on the PATH, then among the tools that ./dev installed."""
    return shutil.which(name, path=f"{_PATH}:{CACHE_DIR}/tools/bin:{CACHE_DIR}/debian/usr/bin")


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """This process's environment, less what could point a program at someone else's server."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith("WEFT_")
    }
    return {**kept, "PATH": _PATH, "WEFT_CONFIG": os.devnull, **(extra or {})}


@dataclass(frozen=True)
class Host:
    """Where, or as whom, commands run: a prefix such as nsenter, setpriv or taskset."""

    prefix: tuple[str, ...] = ()

    def within(self, *prefix: object) -> "Host":
        return Host(tuple(self.command(*prefix)))

    def command(self, *arguments: object) -> list[str]:
        return [*self.prefix, *map(str, arguments)]

    def run(
        self,
        *arguments: object,
        check: bool = True,
        env: Mapping[str, str] | None = None,
        **options: Any,
    ) -> subprocess.CompletedProcess[Any]:
        """Runs a command to its end. `options` go to subprocess.run; output is text by default."""
        command = self.command(*arguments)
        defaults: dict[str, Any] = {
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
            "text": True,
            "timeout": TIMEOUT,
        }
        if "input" not in options:
            defaults["stdin"] = subprocess.DEVNULL
        result = subprocess.run(command, env=clean_environment(env), **(defaults | options))
        if check and result.returncode != 0:
            raise RuntimeError(
                f"{shlex.join(command)} exited with {result.returncode}: {result.stderr}"
            )
        return result


LOCAL = Host()


class Process:
    """A program in the background, whose output is appended to a log file.

    It has a session of its own, so that Ctrl-C reaches only its owner, who then cleans up in order.
    """

    def __init__(
        self, command: Sequence[str], log_path: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.log_path = log_path
        with log_path.open("ab") as log:
            self._popen = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=clean_environment(env),
                start_new_session=True,
                bufsize=0,
            )

    @property
    def pid(self) -> int:
        return self._popen.pid

    @property
    def running(self) -> bool:
        return self._popen.poll() is None

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def tell(self, line: str) -> None:
        """Writes a line to the program's standard input."""
        assert self._popen.stdin is not None
        self._popen.stdin.write(f"{line}\n".encode())

    def send_signal(self, number: int) -> None:
        if self.running:
            os.killpg(self.pid, number)
        if number == signal.SIGSTOP:
            # Its threads may each run on for a while, and answer what a test sends next.
            wait_until(lambda: not self.running or self._stopped(), "the process to stop")

    def wait(self, timeout: float = TIMEOUT) -> int:
        """Returns the exit status, or minus the signal that ended the program."""
        status = self._popen.wait(timeout)
        assert self._popen.stdin is not None
        self._popen.stdin.close()
        return status

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)
        self.wait()

    def _stopped(self) -> bool:
        try:
            threads = Path(f"/proc/{self.pid}/task").iterdir()
            return all(") T " in (thread / "stat").read_text() for thread in threads)
        except (FileNotFoundError, ProcessLookupError):
            return False  # A thread has just ended.
