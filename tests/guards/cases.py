"""The busy paths that have a budget."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bench.rows import KIB, MIB
from support import BUILD_DIR, Gateway, Testbed
from support.libfabric import WITH_PROVIDER

from .counting import BATCH, POLLERS, Counts, count_batches

BUDGETS = Path(__file__).with_name("budgets.toml")
_BATCHES = 9


@dataclass(frozen=True)
class Case:
    id: str
    title: str
    program: Literal["bench-libweft", "bench-libfabric", "poller-passes"]
    loop: str
    size: int
    depth: int = 1  # Operations under way at once.
    batch: int = 1024  # Operations in a batch, as the program has it.
    flags: tuple[str, ...] = ()

    @property
    def on_one_node(self) -> bool:
        return self.program != "poller-passes"

    def count(self, testbed: Testbed, gateway: Gateway) -> list[Counts]:
        command = [BUILD_DIR / f"tests/weft-{self.program}", f"--loop={self.loop}", *self.flags]
        command += [f"--size={self.size}", f"--depth={self.depth}"]
        command += [f"--count={_BATCHES * self.batch}"]
        counted = BATCH if self.on_one_node else POLLERS
        return count_batches(testbed, command, counted, WITH_PROVIDER | gateway.env)


# fmt: off
CASES = (
    Case("send-8", "8 B sent and received, one at a time", "bench-libweft", "calls", 8),
    Case("stream-8", "8 B sent and received, 32 at a time", "bench-libweft", "calls", 8, 32),
    Case("inject-8", "8 B injected and received, 32 at a time", "bench-libweft", "calls", 8, 32,
         flags=("--inject=true",)),
    Case("send-4k", "4 KiB sent and received", "bench-libweft", "calls", 4 * KIB),
    Case("send-32k", "32 KiB sent and received, through the bounce buffer", "bench-libweft",
         "calls", 32 * KIB),
    Case("write-8", "8 B written to a mapped region", "bench-libweft", "write-calls", 8),
    Case("provider-8", "8 B sent and received through the provider", "bench-libfabric", "calls", 8,
         flags=("--provider=weft",)),
    Case("udp-send-8", "Two pollers carry 8 B, one at a time", "poller-passes", "messages", 8),
    Case("udp-stream-8", "Two pollers carry 8 B, 256 at a time", "poller-passes", "messages", 8,
         256),
    Case("udp-pull-1m", "Two pollers move 1 MiB between regions", "poller-passes", "pull", MIB,
         batch=1),
)
# fmt: on


def read_budgets() -> dict[str, int]:
    return tomllib.loads(BUDGETS.read_text())
