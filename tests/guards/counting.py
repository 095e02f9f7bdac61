"""Runs a loop of the benchmark under callgrind, and counts what each of its batches did."""

import os
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass

from bench import callgrind
from bench.rig import output_of
from support import BUILD_DIR, LOCAL, WITHOUT_CMA, Testbed

_CLOCK = BUILD_DIR / "tests/libweft-stepping-clock.so"
# In full, since callgrind mixes up options whose patterns overlap.
BATCH = "weft::bench::RunBatch(std::function<void ()> const&)"
POLLERS = "weft::bench::PollBoth(weft::bench::BenchNode&, weft::bench::BenchNode&)"
_ALLOCATOR = re.compile(r"(malloc|calloc|realloc|\w*memalign|aligned_alloc|operator new)\b")
_LOCK = re.compile(r"(pthread_\w+lock|sem_\w*wait)\b")
_CALL = re.compile(r"^cfn=_*(.*)\ncalls=(\d+)", re.MULTILINE)
# In valgrind's trace, the start of a system call by the main thread.
_OWN_SYSTEM_CALL = re.compile(r"SYSCALL\[\d+,1\]\(\d+\) (?!\.\.\.)")
_TIMEOUT = 600


@dataclass(frozen=True)
class Counts:
    instructions: int
    allocations: int
    locks: int
    system_calls: int


def _counts_in(dump: str, events: Sequence[str], trace: str) -> Counts:
    # Callgrind leaves out the zeroes at the end of a line.
    figures = map(int, re.findall(r"^totals: (.*)", dump, re.MULTILINE)[0].split())
    totals = dict(zip(events, figures, strict=False))
    calls = [(name, int(count)) for name, count in _CALL.findall(dump)]
    return Counts(
        instructions=totals["Ir"],
        allocations=sum(count for name, count in calls if _ALLOCATOR.match(name)),
        locks=sum(count for name, count in calls if _LOCK.match(name)),
        # Callgrind charges a call that blocked to whichever thread ran last, so its count includes
        # calls of the library's own thread. The trace tells threads apart, but not functions.
        system_calls=min(totals.get("sysCount", 0), len(_OWN_SYSTEM_CALL.findall(trace))),
    )


def count_batches(
    testbed: Testbed, command: Sequence[object], counted: str, env: Mapping[str, str]
) -> list[Counts]:
    """For each batch, what ran inside the function `counted`. Cross-memory attach is denied."""
    output = testbed.directory / "batches.callgrind"
    options = [f"--dump-after={BATCH}", f"--toggle-collect={counted}", "--collect-systime=yes"]
    log = testbed.directory / "batches.trace"
    # The first --verbose only undoes --quiet. With the second, the log says where each batch ends.
    options += ["--trace-syscalls=yes", "--verbose", "--verbose", f"--log-file={log}"]
    host = LOCAL.within(WITHOUT_CMA, "env", f"LD_PRELOAD={_CLOCK}")
    host = host.within(*callgrind.command(output, *options))
    core = max(os.sched_getaffinity(0))
    output_of(testbed.spawn([*command, f"--active_core={core}"], env, host), _TIMEOUT)
    text = output.read_text(errors="replace")
    output.unlink()
    events = re.findall(r"^events: (.*)", text, re.MULTILINE)[0].split()
    dumps = [dump for dump in text.split("\npart: ") if "Trigger: --dump-after" in dump]
    if not dumps:
        raise RuntimeError(f"{command[0]} never called {BATCH}: is it stripped?")
    traces = log.read_text(errors="replace").split(f"(--dump-after={BATCH})")[:-1]
    return [_counts_in(dump, events, trace) for dump, trace in zip(dumps, traces, strict=True)]


def typical(batches: Sequence[Counts]) -> Counts:
    """The medians, which leave out the first batches' setting up and the odd timer."""
    columns: Iterable[Sequence[int]] = zip(*map(astuple, batches), strict=True)
    return Counts(*(statistics.median_high(column) for column in columns))
