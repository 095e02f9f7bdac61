"""Messages, remote memory and errors, on one gateway and across two."""

import array
import ctypes
import mmap
import pickle

import numpy as np
import pytest

import weft
from support import TIMEOUT


@pytest.fixture
def random(seed):
    return np.random.default_rng(seed)


def test_messages_of_every_size_arrive_and_are_counted(pair, gateway, random):
    sizes = [0, 1, 100, 8192, 8193, 3 << 20]
    for size in sizes:
        sent, got = random.bytes(size), bytearray(size + 1)
        receive = pair.b.post_receive(got, tag=0x70, ignore=0xF)
        pair.a.send(pair.to_b, sent, tag=0x77, data=size, timeout=TIMEOUT)
        done = receive.wait(TIMEOUT)
        assert (done.size, done.tag, done.data, done.peer) == (size, 0x77, size, pair.to_a)
        assert got == sent + b"\0"
    assert pair.to_b.transport == pair.transport
    assert pair.to_b.address == pair.b.address
    assert pair.to_b.name.endswith("default/default/b")
    counted = gateway.metrics().total(
        "weft_domain_bytes_total", op="send", transport=pair.transport
    )
    assert counted == sum(sizes)


def test_any_buffer_will_do(local):
    makers = [
        lambda: bytearray(16),
        lambda: memoryview(bytearray(32))[8:24],
        lambda: array.array("d", [0, 0]),
        lambda: mmap.mmap(-1, 16),
        lambda: (ctypes.c_int32 * 4)(),
        lambda: np.zeros((2, 4), np.float16),
        lambda: np.zeros(2, "datetime64[s]"),
        lambda: np.zeros(2, [("Offset", "i8")]),
        lambda: local.near.create_region(16),
    ]
    for make in makers:
        buffer, back = make(), bytearray(16)
        local.b.send(local.to_a, bytes(range(16)))
        done = local.a.receive(buffer, source=local.to_b, timeout=TIMEOUT)
        assert (done.size, done.tag, done.data) == (16, None, None)
        local.a.send(local.to_b, buffer)
        local.b.receive(back, timeout=TIMEOUT)
        assert back == bytes(range(16))


def test_lists_of_buffers_count_as_one(pair):
    head, tail = bytearray(2), bytearray(6)
    pair.a.send(pair.to_b, [b"abc", weft.ranges(b"0123456789", [(7, 2), (0, 1)])])
    assert pair.b.receive((head, weft.pages(tail, [2, 0], 2)), timeout=TIMEOUT).size == 6
    assert (head, tail) == (b"ab", b"80\0\0c7")


def test_reads_and_writes(pair, random):
    owned, opened = pair.region(5 << 20)
    weights = random.random((1024, 512))
    assert pair.a.write(opened, weights, offset=64, timeout=TIMEOUT).size == weights.nbytes
    assert (owned.array("f8", weights.shape, offset=64) == weights).all()
    row = np.empty(512)
    pair.a.read(opened, row, offset=np.int64(64 + 7 * row.nbytes), timeout=TIMEOUT)
    assert (row == weights[7]).all()


@pytest.mark.parametrize("kind", ["region", "registration", "grant"])
def test_page_lists(pair, random, kind):
    owned, target = pair.region(1000 * 1024)
    table = owned.array("f4", (1000, 256))
    if kind == "registration":
        table = table.copy()
        opening = pair.far.register(table)
        target = weft.RemoteMemory(pair.to_b, opening.key)
    elif kind == "grant":
        opening = pair.b.grant(owned, weft.Access.READ_WRITE)
        target = weft.RemoteMemory(pair.to_b, opening.key)
    table[...] = random.random(table.shape)
    theirs, ours = random.permutation(1000)[::3], random.permutation(400)[:334].astype(np.uint16)

    cache = np.zeros((400, 256), "f4")
    pair.a.read(weft.pages(target, theirs, 1024), weft.pages(cache, ours, 1024), timeout=TIMEOUT)
    assert (cache[ours] == table[theirs]).all()
    assert not np.delete(cache, ours, axis=0).any()

    expected = table.copy()
    expected[:10, 4:6] = -1
    columns = weft.pages(target, range(10), 8, offset=16, stride=1024)
    pair.a.write(columns, np.full((10, 2), -1, "f4"), timeout=TIMEOUT)
    assert (table == expected).all()

    with pytest.raises(weft.OutOfRangeError):
        pair.a.write(weft.pages(target, [0, 1000], 1024), bytes(2048), timeout=TIMEOUT)
    assert (table == expected).all()
    assert pair.a.read(weft.pages(target, [], 1024), bytearray(), timeout=TIMEOUT).size == 0


def test_a_registration_is_served_until_it_closes(pair):
    memory, got = bytearray(b"weights"), bytearray(4)
    with pair.far.register(memory, weft.Access.READ, key=5) as registration:
        remote = weft.RemoteMemory(pair.to_b, 5)
        pair.a.read(remote, got, offset=3, timeout=TIMEOUT)
        assert got == b"ghts"
        with pytest.raises(weft.PermissionDeniedError):
            pair.a.write(remote, b"x", timeout=TIMEOUT)
        with pytest.raises(weft.AlreadyExistsError):
            pair.far.register(bytearray(1), key=registration.key)
        with pytest.raises(BufferError):
            memory.clear()
    memory.clear()
    with pytest.raises(weft.InvalidKeyError):
        pair.a.read(remote, got, timeout=TIMEOUT)


def test_a_grant_opens_only_its_range_and_only_until_it_closes(pair):
    region = pair.far.create_region(4096, fabric_access=weft.Access.NONE)
    region.view()[100:104] = b"page"
    got = bytearray(4)
    with pair.b.grant(region, offset=100, size=4) as grant:
        remote = weft.RemoteMemory(pair.to_b, grant.key)
        pair.a.read(remote, got, timeout=TIMEOUT)
        assert got == b"page"
        with pytest.raises(weft.OutOfRangeError):
            pair.a.read(remote, got, offset=1, timeout=TIMEOUT)
        with pytest.raises(weft.PermissionDeniedError):
            pair.a.write(remote, got, timeout=TIMEOUT)
    with pytest.raises(weft.InvalidKeyError):
        pair.a.read(remote, got, timeout=TIMEOUT)


def test_a_notification_follows_its_bytes(pair):
    owned, opened = pair.region(1 << 20)
    with pytest.raises(weft.TimedOutError, match="no notification"):
        pair.b.notification(timeout=0)
    write = pair.a.post_write(opened, b"\1" * owned.size, data=42, notify=pair.to_b)
    note = pair.b.notification(TIMEOUT)
    assert owned.array().all()
    assert (note.data, note.peer) == (42, pair.to_a)
    write.wait(TIMEOUT)


def test_atomics(pair):
    owned, opened = pair.region(4096)
    assert [pair.a.fetch_add(opened, n, offset=8) for n in (5, -7, 0)] == [0, 5, -2]

    for dtype in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"):
        target, before = owned.array(dtype, 2, offset=64), np.zeros(2, dtype)
        target[:] = np.array([-1, 9]).astype(dtype)
        old, operand = target.copy(), np.array([3, 3], dtype)
        pair.a.atomic(opened, weft.AtomicOp.MAX, operand, offset=64, result=before)
        assert (before == old).all() and (target == np.maximum(old, operand)).all()

    swap = weft.AtomicOp.SWAP_IF_EQUAL
    pair.a.atomic(opened, swap, np.array([7.0, 7]), offset=64, compare=operand, result=before)
    assert target.tolist() == [7, 9]
    with pytest.raises(weft.InvalidArgumentError, match="float64 and int32"):
        pair.a.atomic(opened, weft.AtomicOp.SUM, np.ones(2, "i4"), result=before)
    for dtype in ("f2", ">i4"):
        with pytest.raises(weft.InvalidArgumentError, match="atomics take"):
            pair.a.atomic(opened, weft.AtomicOp.SUM, np.ones(2, dtype))


def test_a_truncated_message_tells_its_length(local):
    local.a.send(local.to_b, b"too long")
    with pytest.raises(weft.TruncatedError) as caught:
        local.b.receive(bytearray(3), timeout=TIMEOUT)
    assert caught.value.completion.message_size == 8
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (weft.TruncatedError, str(caught.value))


def test_each_code_of_the_library_has_its_exception():
    for number, code in list(enumerate(weft._native.ERROR_CODES))[1:]:
        kind = weft.errors.class_of(number)
        assert kind.code == code and getattr(weft, kind.__name__) is kind


def test_failures_of_the_library_are_exceptions(testbed, local):
    with pytest.raises(weft.GatewayUnavailableError, match="absent.sock"):
        weft.attach(socket=testbed.directory / "absent.sock", timeout=0.05)
    with pytest.raises(weft.NotFoundError, match="nothing"):
        local.near.open_region("nothing")
    with pytest.raises(weft.NotFoundError, match="nobody"):
        local.a.resolve("nobody", timeout=0.2)
    with pytest.raises(weft.AlreadyExistsError):
        local.near.create_endpoint("a")
    receive = local.a.post_receive(bytearray(1), source=local.to_b)
    local.b.close()
    with pytest.raises(weft.PeerGoneError, match="default/default/b"):
        receive.wait(TIMEOUT)


def test_bad_arguments_are_named_and_post_nothing(local):
    a, to_b, matrix = local.a, local.to_b, np.zeros((4, 4))
    region = local.near.create_region(64)
    invalid = weft.InvalidArgumentError
    cases = [
        (invalid, "bytes is read-only", lambda: a.post_receive(b"1234")),
        (invalid, "read-only", lambda: a.read(region, np.frombuffer(b"1234", "u1"))),
        (invalid, "read-only", lambda: local.near.register(b"1234")),
        (invalid, "not C-contiguous", lambda: a.send(to_b, weft.pages(matrix[:, 1], [0], 8))),
        (invalid, "not C-contiguous", lambda: local.near.register(matrix.T)),
        (invalid, "Python objects", lambda: a.post_receive(np.array([None]))),
        (invalid, "Python objects", lambda: a.post_receive(np.zeros(1, "O,M8[s]"))),
        (invalid, "cannot hold object", lambda: region.array(object)),
        (invalid, "tag must be from 0", lambda: a.send(to_b, b"", tag=-1)),
        (invalid, "offset must be from 0", lambda: a.write(region, b"", offset=2**64)),
        (invalid, "timeout", lambda: a.send(to_b, b"", timeout=float("nan"))),
        (invalid, "another endpoint's", lambda: a.send(local.to_a, b"")),
        (invalid, "48 bytes", lambda: a.resolve(b"short")),
        (invalid, "page index", lambda: weft.pages(region, np.array([-1]), 8)),
        (invalid, "page's offset", lambda: weft.pages(region, [2**63], 8)),
        (invalid, "page_size", lambda: weft.pages(region, [0], 0)),
        (TypeError, "mask", lambda: weft.pages(region, np.array([True]), 8)),
        (TypeError, "not float", lambda: weft.pages(region, np.array([1.0]), 8)),
        (TypeError, "'str'", lambda: a.send(to_b, "text")),
        (TypeError, "resolve", lambda: a.send("b", b"")),
        (TypeError, "Region or a RemoteMemory", lambda: a.read(matrix, region)),
        (weft.OutOfRangeError, "local buffer", lambda: a.send(to_b, weft.pages(matrix, [4], 32))),
        (weft.OutOfRangeError, "64 bytes", lambda: region.array("f8", 8, offset=8)),
    ]
    for kind, message, call in cases:
        with pytest.raises(kind, match=message):
            call()
    for endpoint, other, peer in ((a, local.b, to_b), (local.b, a, local.to_a)):
        endpoint.send(peer, b"first")
        assert other.receive(bytearray(99), timeout=TIMEOUT).size == 5
