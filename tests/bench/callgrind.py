"""Counts the poller's instructions with callgrind, one pass of its loop at a time."""

import re
from dataclasses import dataclass
from pathlib import Path

from support.efa import LIBRARY

# Every pass begins with this call, and callgrind writes what the thread did since the last one.
_PASS_BEGINS = "weft::gateway::PeerTable::Receive("
# Once it has stopped spinning, the loop calls one of these after each pass that found no work.
_IDLE = re.compile(r"^cfn=weft::(Idler::Yield|gateway::Shard::Sleep)\(", re.MULTILINE)


@dataclass
class Passes:
    count: int = 0
    instructions: int = 0


@dataclass
class Work:
    busy: Passes
    idle: Passes


def command(output: Path, *options: str) -> list[str]:
    """A prefix for a command, after which all its dumps are in `output`."""
    return [
        # Callgrind counts `rep movsb` once for each byte, so memcpy is kept to its vector loop.
        *("env", f"GLIBC_TUNABLES=glibc.cpu.x86_rep_movsb_threshold={1 << 40}"),
        *("valgrind", "--quiet", "--tool=callgrind", "--vgdb=no", "--fair-sched=yes"),
        *("--separate-threads=yes", "--combine-dumps=yes", *options),
        *("--compress-strings=no", "--compress-pos=no", f"--callgrind-out-file={output}"),
    ]


def find_pass_function(symbols: str) -> str:
    """The whole name that callgrind wants, from the output of nm --demangle."""
    if match := re.search(rf" ({re.escape(_PASS_BEGINS)}.*\))$", symbols, re.MULTILINE):
        return match[1]
    raise RuntimeError(f"weftd has no function {_PASS_BEGINS}...): is it stripped?")


def has_stopped_spinning(text: str) -> bool:
    """The poller spins no more after a slow yield, and under callgrind every yield is slow."""
    return "\ncfn=weft::Idler::Yield(" in text


def instructions_of(dump: str) -> int:
    """Less the model's own, and those of whatever the model calls, such as memcpy."""
    total = 0
    caller = callee = ""
    is_call = False
    for line in dump.splitlines():
        if line.startswith("ob="):
            caller = line
        elif line.startswith("cob="):
            callee = line
        elif line.startswith("calls="):
            is_call = True
        elif line[:1].isdigit():
            cost = int((line.split() + ["0"])[1])
            if not is_call:
                total += cost
            elif callee.endswith(LIBRARY.name) and not caller.endswith(LIBRARY.name):
                total -= cost  # A call's line has the cost of all that it led to.
            is_call, callee = False, ""
    return total


def work_in(text: str) -> Work:
    """Sums the whole passes in a stretch of callgrind's output."""
    work = Work(Passes(), Passes())
    for dump in text.split("\npart: ")[1:]:
        if "Trigger: --dump-before" in dump and "\ntotals: " in dump:
            passes = work.idle if _IDLE.search(dump) else work.busy
            passes.count += 1
            passes.instructions += instructions_of(dump)
    return work
