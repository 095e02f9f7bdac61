"""An ordinary mpi4py program for four ranks, which checks all that it receives."""

import sys
import threading

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, RANKS = WORLD.rank, WORLD.size
NEXT, PREVIOUS = (RANK + 1) % RANKS, (RANK - 1) % RANKS
OTHERS = [rank for rank in range(RANKS) if rank != RANK]
SIZES = (0, 1, 48, 49, 8192, 8193, 65537, 1 << 20)


def pattern(size, *seed):
    return np.random.default_rng([int(sys.argv[1]), *seed]).integers(256, size=size, dtype="u1")


def collectives():
    for size in SIZES:
        parts = [pattern(size, rank) for rank in range(RANKS)]
        shared = parts[RANK].copy()
        WORLD.Bcast(shared, root=1)
        assert np.array_equal(shared, parts[1])

        total = np.empty(size, "i4")
        WORLD.Allreduce(parts[RANK].astype("i4"), total)
        assert np.array_equal(total, np.sum(parts, axis=0))

        everything = np.empty((RANKS, size), "u1")
        WORLD.Iallgather(parts[RANK], everything).Wait()
        assert np.array_equal(everything, parts)

        WORLD.Alltoall(np.stack([pattern(size, RANK, to) for to in range(RANKS)]), everything)
        assert np.array_equal(everything, [pattern(size, rank, RANK) for rank in range(RANKS)])
    assert WORLD.scan(RANK) == sum(range(RANK + 1))
    assert WORLD.scatter(WORLD.gather({"rank": RANK})) == {"rank": RANK}
    half = WORLD.Split(RANK % 2)
    assert half.allgather(RANK) == list(range(RANK % 2, RANKS, 2))


def send_every_size():
    return [
        WORLD.Isend(pattern(size, RANK, tag), to, tag)
        for tag, size in enumerate(SIZES)
        for to in OTHERS
    ]


def receive_every_size(receive):
    """Takes what send_every_size sent, which must come in order from each rank."""
    tags = {rank: [] for rank in OTHERS}
    for _ in range(len(OTHERS) * len(SIZES)):
        status = MPI.Status()
        message = receive(status)
        assert np.array_equal(message, pattern(SIZES[status.tag], status.source, status.tag))
        tags[status.source].append(status.tag)
    assert all(seen == list(range(len(SIZES))) for seen in tags.values())


def wildcards():
    def receive(status):
        message = np.empty(max(SIZES), "u1")
        WORLD.Recv(message, MPI.ANY_SOURCE, MPI.ANY_TAG, status)
        return message[: status.count]

    sends = send_every_size()
    receive_every_size(receive)
    MPI.Request.Waitall(sends)


def probes():
    def after_probe(status):
        WORLD.Probe(MPI.ANY_SOURCE, MPI.ANY_TAG, status)
        message = np.empty(status.count, "u1")
        WORLD.Recv(message, status.source, status.tag)
        return message

    def after_matching_probe(status):
        claimed = WORLD.Mprobe(MPI.ANY_SOURCE, MPI.ANY_TAG, status)
        message = np.empty(status.count, "u1")
        claimed.Recv(message)
        return message

    for receive in (after_probe, after_matching_probe):
        sends = send_every_size()
        receive_every_size(receive)
        MPI.Request.Waitall(sends)
        assert not WORLD.Iprobe(MPI.ANY_SOURCE, MPI.ANY_TAG)
        WORLD.Barrier()


def synchronous_sends():
    message = bytearray(1)
    send = WORLD.Issend(bytes([RANK]), NEXT)
    assert not send.Test()
    WORLD.Barrier()
    # Not recv, which claims the message first: with Open MPI 4.1.4's ofi component the send then
    # never ends, over libfabric's own tcp provider too.
    WORLD.Recv(message, PREVIOUS)
    assert message[0] == PREVIOUS
    send.Wait()


def cancellation():
    status = MPI.Status()
    receive = WORLD.Irecv(bytearray(8), MPI.ANY_SOURCE, 99)
    receive.Cancel()
    receive.Wait(status)
    assert status.Is_cancelled()


def truncation():
    send = WORLD.Isend(bytes(100), NEXT)
    try:
        WORLD.Recv(bytearray(10), PREVIOUS)
    except MPI.Exception as error:
        assert error.Get_error_class() == MPI.ERR_TRUNCATE
    else:
        raise AssertionError("100 bytes fitted in 10")
    send.Wait()


def threads():
    received = {}

    def pass_on(tag):
        received[tag] = [
            WORLD.sendrecv((RANK, i), NEXT, tag, None, PREVIOUS, tag) for i in range(9)
        ]

    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    workers = [threading.Thread(target=pass_on, args=(tag,)) for tag in range(2)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    assert received == {tag: [(PREVIOUS, i) for i in range(9)] for tag in range(2)}


for step in (collectives, wildcards, probes, synchronous_sends, cancellation, truncation, threads):
    step()
    WORLD.Barrier()
    if RANK == 0:
        print(step.__name__, "passed", flush=True)
if RANK == 0:
    print("all steps passed")
