"""Drives weft-exercise, whose modes and events are described in exercise/main.cc."""

import contextlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .process import BUILD_DIR, LOCAL, Host, Process
from .waiting import TIMEOUT, wait_until

PROGRAM = BUILD_DIR / "tests/weft-exercise"

Event = dict[str, Any]


class Exercise(Process):
    """One running client. Each keyword in `flags` becomes --keyword=value."""

    def __init__(
        self,
        mode: str,
        flags: Mapping[str, object],
        log_path: Path,
        env: Mapping[str, str],
        host: Host = LOCAL,
        program: Path = PROGRAM,
    ) -> None:
        arguments = [f"--{name}={value}" for name, value in flags.items()]
        super().__init__(host.command(program, mode, *arguments), log_path, env)

    def events(self, kind: str) -> list[Event]:
        """The events of one kind so far."""
        whole_lines = self.log().split("\n")[:-1]
        events = [json.loads(line) for line in whole_lines if line.startswith("{")]
        return [event for event in events if event["event"] == kind]

    def expect(self, kind: str, count: int = 1, timeout: float = TIMEOUT) -> Event:
        """Waits for the `count`th event of a kind. Fails at once if the program ends without it."""

        def find() -> Event | None:
            running = self.running
            events = self.events(kind)
            if len(events) >= count:
                return events[count - 1]
            if not running:
                raise RuntimeError(f"weft-exercise ended with no {kind!r} event:\n{self.log()}")
            return None

        return wait_until(find, f"a {kind!r} event in {self.log_path.name}", timeout)

    def expect_progress(self) -> Event:
        """Waits until operations have completed after this call began."""
        # The first new report may count work that was done before the call.
        return self.expect("progress", len(self.events("progress")) + 2)

    def result(self, timeout: float = TIMEOUT) -> Event:
        """Waits for a successful end, and returns the "done" event."""
        done = self.expect("done", timeout=timeout)
        if (status := self.wait()) != 0:
            raise RuntimeError(f"weft-exercise exited with {status}:\n{self.log()}")
        return done

    def stop(self) -> Event:
        """Tells an open-ended run to finish, and returns its result."""
        with contextlib.suppress(BrokenPipeError):  # result() says why it has already ended.
            self.tell("stop")
        return self.result()
