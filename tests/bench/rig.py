"""The two cores, the network and the gateways on which everything is measured."""

import os
import select
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from support import (
    BUILD_DIR,
    LOCAL,
    WITHOUT_CMA,
    Gateway,
    Host,
    Namespace,
    Process,
    Shape,
    Testbed,
    delay_line_unavailable,
    namespaces_unavailable,
    wait_until,
)

from .rows import LOOPBACK, Row

MTU = 1500
BARE = BUILD_DIR / "tests/weft-bench-bare"
LIBWEFT = BUILD_DIR / "tests/weft-bench-libweft"
TCP = BUILD_DIR / "tests/weft-bench-tcp"
CONGESTION_CONTROLS = ("cubic", "bbr")
SETUP_TIMEOUT = 300.0
_RUN_TIMEOUT = 20.0


class RunError(RuntimeError):
    """A program failed or hung."""


class UnavailableError(RuntimeError):
    """This machine lacks what a row needs."""


def flags_of(**values: object) -> list[str]:
    return [f"--{name}={value}" for name, value in values.items()]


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


def await_line(process: Process, first_word: str) -> list[str]:
    """Waits for a program to print a line that begins so, and returns the line's words."""

    def printed() -> list[str] | None:
        running = process.running
        for line in process.log().split("\n")[:-1]:
            if line.split()[:1] == [first_word]:
                return line.split()
        if not running:
            raise RunError(f"it ended before {first_word!r}: {process.log().strip()}")
        return None

    return wait_until(printed, f"{first_word!r} from a program", SETUP_TIMEOUT)


@dataclass(frozen=True)
class Effort:
    samples: int
    shrink: int = 1  # Divides the counts and the sizes.

    def of(self, amount: int) -> int:
        return max(2, amount // self.shrink)


class Rig:
    def __init__(self, testbed: Testbed, cores: tuple[int, int]) -> None:
        self.testbed = testbed
        self.cores = cores
        self.no_namespace_reason = namespaces_unavailable()
        self.network = LOCAL
        if self.no_namespace_reason is None:
            self.network = testbed.network.namespace()
            self.network.set_mtu(MTU, "lo")
        self._ends: dict[Shape, tuple[Host, Host]] = {LOOPBACK: (self.network, self.network)}
        self._gateways: dict[tuple[Shape, bool], tuple[Gateway, Gateway]] = {}

    def ends(self, path: Shape) -> tuple[Host, Host]:
        """The networks of the active and the passive side."""
        if path not in self._ends:
            if reason := delay_line_unavailable():
                raise UnavailableError(reason)
            self._ends[path] = self.testbed.network.path(path, MTU)
        return self._ends[path]

    def _ip(self, end: Host) -> str:
        return end.ipv4 if isinstance(end, Namespace) and end != self.network else "127.0.0.1"

    @contextmanager
    def fresh_gateway(self, *flags: object, host: Host = LOCAL) -> Iterator[Gateway]:
        """A new one, which has no history in its heap and costs later rows nothing."""
        gateway = self.testbed.gateway(*flags, host=host)
        try:
            yield gateway
        finally:
            gateway.kill()

    def start_gateways(self, path: Shape, *flags: object) -> tuple[Gateway, Gateway]:
        """New gateways for the active and the passive side. Each shares its client's core."""
        active, passive = (
            self.testbed.gateway(
                *("--mtu", MTU, *flags),
                host=end.within("taskset", "--cpu-list", core),
                ip=self._ip(end),
            )
            for end, core in zip(self.ends(path), self.cores, strict=True)
        )
        return active, passive

    def gateways(self, row: Row) -> tuple[Gateway, Gateway]:
        """Those that rows share. On one node, both sides have the same."""
        key = (row.path, row.sealed)
        if key not in self._gateways:
            flags = ("--seal", "on") if row.sealed else ()
            self._gateways[key] = self.start_gateways(row.path, *flags)
        active, passive = self._gateways[key]
        return active, passive if row.remote else active

    def host(self, row: Row) -> Host:
        """Where the active side runs."""
        network = self.ends(row.path)[0]
        return network if row.cma else network.within(WITHOUT_CMA)

    def socket_flags(self, path: Shape) -> list[str]:
        """Puts the sockets of one of our programs at the two ends of a path."""
        active, passive = self.ends(path)
        if active == passive:
            return []
        assert isinstance(passive, Namespace)
        network = f"/proc/{passive.pid}/ns/net"
        return flags_of(
            active_ip=self._ip(active), passive_ip=passive.ipv4, passive_network=network
        )

    def pair_figures(
        self,
        program: Path,
        flags: Sequence[str],
        host: Host = LOCAL,
        env: Mapping[str, str] | None = None,
    ) -> list[float]:
        """Runs one of our programs, which plays both sides. Returns its last line's numbers."""
        cores = flags_of(active_core=self.cores[0], passive_core=self.cores[1])
        process = self.testbed.spawn([program, *flags, *cores], env, host)
        return [float(word) for word in output_of(process).splitlines()[-1].split()]

    def run_pair(
        self,
        program: Path,
        flags: Sequence[str],
        host: Host = LOCAL,
        env: Mapping[str, str] | None = None,
    ) -> float:
        """As pair_figures, for the last number: the seconds of one operation."""
        return self.pair_figures(program, flags, host, env)[-1]

    def probe(self) -> float:
        """The nanoseconds that a cache line takes between the two cores right now."""
        return 1e9 * self.run_pair(BARE, ["--loop=cache-line", "--count=5000"])

    def congestion_controls(self) -> tuple[str, ...]:
        """Those that TCP peers take turns with. The empty name is the machine's default."""
        return ("",) if self.no_namespace_reason else CONGESTION_CONTROLS

    def use_congestion_control(self, path: Shape, name: str) -> None:
        for end in set(self.ends(path)):
            assert isinstance(end, Namespace)
            end.use_congestion_control(name, "lo" if path == LOOPBACK else "eth0")

    @contextmanager
    def conditions(self, row: Row) -> Iterator[None]:
        """Sets up the row's loss, its spinning processes and its congestion control."""
        with ExitStack() as stack:
            if row.congestion_control:
                self.use_congestion_control(row.path, row.congestion_control)
            if row.loss_percent:
                if not isinstance(self.network, Namespace):
                    raise UnavailableError(self.no_namespace_reason)
                self.network.drop_udp(row.loss_percent)
                stack.callback(self.network.stop_dropping)
            for core in self.cores if row.busy else ():
                spin = ["taskset", "--cpu-list", core, "sh", "-c", "while :; do :; done"]
                stack.callback(self.testbed.spawn(spin).kill)
            yield
