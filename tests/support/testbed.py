"""Owns a temporary directory and everything started in it."""

import functools
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from .exercise import PROGRAM, Exercise
from .gateway import Gateway
from .network import Network
from .pki import Pki
from .process import LOCAL, Host, Process


class Testbed:
    __test__ = False  # Despite the name, there is nothing here for pytest to collect.

    def __init__(self, prefix: str = "weft-", parent: Path | None = None) -> None:
        # Not pytest's tmp_path: a socket's path must fit in 107 bytes.
        self.directory = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
        self.network = Network(self.directory)
        self._gateways: list[Gateway] = []
        self._processes: list[Process] = []
        self._region_dirs: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def gateway(
        self, *flags: object, host: Host = LOCAL, ip: str = "127.0.0.1", start: bool = True
    ) -> Gateway:
        """A new gateway, ready unless `start` is false. `flags` are added to weftd's."""
        gateway = Gateway(self.directory / f"gateway-{len(self._gateways) + 1}", flags, host, ip)
        self._gateways.append(gateway)
        if start:
            gateway.start()
        return gateway

    def regions_in_memory(self) -> tuple[str, Path]:
        """Flags for a gateway with EFA devices, which cannot read into a file on a disk."""
        self._region_dirs.append(Path(tempfile.mkdtemp(prefix="weft-", dir="/dev/shm")))
        return "--region-dir", self._region_dirs[-1] / "regions"

    @functools.cached_property
    def pki(self) -> Pki:
        return Pki(self.directory / "pki")

    def secure_gateway(
        self, *flags: object, ip: str = "127.0.0.1", pki: Pki | None = None, start: bool = True
    ) -> Gateway:
        """A gateway with TLS and no --dev, so with no resources. weftctl is its administrator."""
        state_dir = self.directory / f"gateway-{len(self._gateways) + 1}"
        gateway = Gateway(state_dir, flags, LOCAL, ip, pki or self.pki)
        self._gateways.append(gateway)
        if start:
            gateway.start()
        return gateway

    def exercise(
        self,
        gateway: Gateway,
        mode: str,
        *,
        host: Host | None = None,
        program: Path = PROGRAM,
        **flags: object,
    ) -> Exercise:
        """Starts weft-exercise as a client of `gateway`, by default on the gateway's host."""
        log_path = self._log_path(mode)
        exercise = Exercise(mode, flags, log_path, gateway.env, host or gateway.host, program)
        self._processes.append(exercise)
        return exercise

    def spawn(
        self, command: Sequence[object], env: Mapping[str, str] | None = None, host: Host = LOCAL
    ) -> Process:
        """Starts any other program in the background."""
        process = Process(host.command(*command), self._log_path(Path(str(command[0])).name), env)
        self._processes.append(process)
        return process

    def logs(self, last_lines: int = 60) -> dict[str, str]:
        """The end of every log, by file name."""
        return {
            path.name: "\n".join(path.read_text(errors="replace").splitlines()[-last_lines:])
            for path in sorted(self.directory.glob("*.log"))
        }

    def close(self) -> None:
        for process in self._processes:
            process.kill()
        for gateway in self._gateways:
            gateway.kill()
        self.network.close()
        for directory in (self.directory, *self._region_dirs):
            shutil.rmtree(directory)

    def _log_path(self, name: str) -> Path:
        return self.directory / f"{name}-{len(self._processes) + 1}.log"
