"""The two cores, the network and the gateways on which everything is measured."""

import functools
import os
import select
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from support import (
    BUILD_DIR,
    LOCAL,
    WITHOUT_CMA,
    Gateway,
    Host,
    Namespace,
    Process,
    Testbed,
    namespaces_unavailable,
)

from .rows import Row

MTU = 1500
BARE = BUILD_DIR / "tests/weft-bench-bare"
_RUN_TIMEOUT = 20.0


class RunError(RuntimeError):
    """A program failed or hung."""


def output_of(process: Process, timeout: float = _RUN_TIMEOUT) -> str:
    """Waits for a program to succeed."""
    if process.running:
        # Process.wait polls, which would take the cores from the program and notice its end late.
        with open(os.pidfd_open(process.pid)) as ending:
            ended, _, _ = select.select([ending], [], [], timeout)
        if not ended:
            process.kill()
            raise RunError(f"no result in {timeout:g} s: {process.log().strip()}")
    status = process.wait()
    if status != 0:
        raise RunError(f"exit status {status}: {process.log().strip()}")
    return process.log()


class Rig:
    def __init__(self, testbed: Testbed, cores: tuple[int, int]) -> None:
        self.testbed = testbed
        self.cores = cores
        self.no_namespace_reason = namespaces_unavailable()
        self.network = LOCAL
        if self.no_namespace_reason is None:
            self.network = testbed.network.namespace()
            self.network.set_mtu(MTU, "lo")

    @functools.cached_property
    def _gateways(self) -> list[Gateway]:
        return self._start_gateways()

    @functools.cached_property
    def _sealed_gateways(self) -> list[Gateway]:
        return self._start_gateways("--seal", "on")

    def _start_gateways(self, *flags: str) -> list[Gateway]:
        hosts = [self.network.within("taskset", "--cpu-list", core) for core in self.cores]
        return [self.testbed.gateway("--mtu", MTU, *flags, host=host) for host in hosts]

    def gateways(self, row: Row) -> tuple[Gateway, Gateway]:
        """The gateways of the active and the passive side. Each shares its client's core."""
        gateways = self._sealed_gateways if row.sealed else self._gateways
        return gateways[0], gateways[1 if row.remote else 0]

    def host(self, row: Row) -> Host:
        return self.network if row.cma else self.network.within(WITHOUT_CMA)

    def run_pair(
        self,
        program: Path,
        flags: Sequence[str],
        host: Host = LOCAL,
        env: Mapping[str, str] | None = None,
    ) -> float:
        """Runs one of our programs, which plays both sides. Returns seconds per operation."""
        cores = [f"--active_core={self.cores[0]}", f"--passive_core={self.cores[1]}"]
        process = self.testbed.spawn([program, *flags, *cores], env, host)
        return float(output_of(process).split()[-1])

    def probe(self) -> float:
        """The nanoseconds that a cache line takes between the two cores right now."""
        return 1e9 * self.run_pair(BARE, ["--loop=cache-line", "--count=5000"])

    @contextmanager
    def losing(self, percent: int) -> Iterator[None]:
        if percent == 0:
            yield
            return
        assert isinstance(self.network, Namespace)
        self.network.drop_udp(percent)
        try:
            yield
        finally:
            self.network.stop_dropping()
