"""An ordinary mpi4py program for two ranks: mpi_loops.py burst|one-sided SIZE ROUNDS.

After one untimed round, it prints the median seconds of a round. Every round checks what it moved.
"""

import atexit
import statistics
import sys
from array import array
from collections.abc import Callable

from mpi4py import MPI

_MESSAGES = 4000
_WORLD = MPI.COMM_WORLD
_OTHER = 1 - _WORLD.rank

# The timed part of a round, and the untimed part that checks it.
Round = tuple[Callable[[], None], Callable[[], bool]]


def _burst(size: int) -> Round:
    """Rank 0 starts all its sends at once, and rank 1 all its receives."""
    pattern = bytes(range(251)) * (_MESSAGES * size // 251 + 1)
    memory = bytearray(pattern if _WORLD.rank == 0 else len(pattern))
    messages = [memoryview(memory)[i * size : (i + 1) * size] for i in range(_MESSAGES)]
    start: Callable[[memoryview, int], MPI.Request] = _WORLD.Irecv
    if _WORLD.rank == 0:
        start = _WORLD.Isend

    def run() -> None:
        MPI.Request.Waitall([start(message, _OTHER) for message in messages])

    def check() -> bool:
        right = pattern.startswith(memoryview(memory)[: _MESSAGES * size])
        if _WORLD.rank == 1:
            memory[::size] = bytes(len(memory[::size]))
        return right

    return run, check


def _one_sided(_size: int) -> Round:
    """Each kind of access under each kind of synchronisation, on a few numbers, from both ranks."""
    window = MPI.Win.Create(array("q", [0] * 16), 8, comm=_WORLD)
    group = _WORLD.group.Incl([_OTHER])
    atexit.register(window.Free)
    atexit.register(group.Free)
    seen: list[bool] = []

    def fenced(access: Callable[[], object]) -> None:
        window.Fence()
        access()
        window.Fence(MPI.MODE_NOSUCCEED)

    def locked(access: Callable[[], object]) -> None:
        window.Lock(_OTHER)
        access()
        window.Unlock(_OTHER)

    def paired(access: Callable[[], object]) -> None:
        window.Post(group)
        window.Start(group)
        access()
        window.Complete()
        window.Wait()

    def accesses(within: Callable[[Callable[[], object]], None], count: int) -> None:
        ones, got, old = array("q", [1] * count), array("q", [0] * count), array("q", [0])
        one, four = array("q", [1]), array("q", [4])
        within(lambda: window.Put(ones, _OTHER))
        within(lambda: window.Accumulate(ones, _OTHER))
        within(lambda: window.Get_accumulate(ones, got, _OTHER))
        within(lambda: window.Fetch_and_op(one, old, _OTHER))
        within(lambda: window.Compare_and_swap(one, four, old, _OTHER))
        within(lambda: window.Get(got, _OTHER))
        seen.append(old[0] == 4 and list(got) == [1] + [3] * (count - 1))

    def run() -> None:
        for within in (fenced, locked, paired):
            for count in (1, 4, 16):
                accesses(within, count)
            _WORLD.Barrier()

    return run, lambda: all(seen)


def main() -> None:
    loop, size, rounds = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    run, check = {"burst": _burst, "one-sided": _one_sided}[loop](size)
    times = []
    for _ in range(1 + rounds):
        _WORLD.Barrier()
        start = MPI.Wtime()
        run()
        _WORLD.Barrier()
        times.append(MPI.Wtime() - start)
        if not check():
            print(f"rank {_WORLD.rank} has wrong bytes", file=sys.stderr)
            _WORLD.Abort(1)
    if _WORLD.rank == 0:
        print(statistics.median(times[1:]))


if __name__ == "__main__":
    main()
