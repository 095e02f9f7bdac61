"""Views with gaps, sliced targets, lists over several keys, and reads that notify."""

import asyncio

import numpy as np
import pytest

import weft
from support import TIMEOUT

SHAPE = (6, 50, 40)
KEYS = [
    np.s_[...],
    np.s_[2],
    np.s_[:, :, 7],
    np.s_[:, 10:20],
    np.s_[1::2, 3:40:5, 8:24],
    np.s_[::-1, -1, ::-3],
    np.s_[..., 5:5],
    np.s_[-1, 4, 9],
]


def numbers(shape=SHAPE):
    return np.arange(1, np.prod(shape) + 1, dtype=np.int32).reshape(shape)


@pytest.fixture(params=["region", "grant", "registration"])
def theirs(request, pair):
    """An array of `b`, and the memory by which `a` reaches it."""
    owned, opened = pair.region(numbers().nbytes)
    array = owned.array(np.int32, SHAPE)
    if request.param == "region":
        yield array, opened
    elif request.param == "grant":
        yield array, weft.RemoteMemory(pair.to_b, pair.b.grant(owned, weft.Access.READ_WRITE).key)
    else:
        with pair.far.register(array) as registration:
            yield array, weft.RemoteMemory(pair.to_b, registration.key)


def test_a_target_is_sliced_as_numpy_would(pair, theirs):
    array, memory = theirs
    target = weft.shaped(memory, np.int32, SHAPE)
    for key in KEYS:
        array[...] = numbers()
        got = np.zeros_like(array[key])
        assert pair.a.read(target[key], got, timeout=TIMEOUT).size == target[key].size
        assert np.array_equal(got, array[key]), key

        expected = numbers()
        expected[key] = -got
        pair.a.write(target[key], np.asarray(-got), timeout=TIMEOUT)
        assert np.array_equal(array, expected), key


def test_a_read_with_data_notifies_the_owner(pair, theirs):
    array, memory = theirs
    array[...] = numbers()
    got = np.zeros_like(array)
    read = pair.a.post_read(memory, got, data=7, notify=pair.to_b)
    notice = pair.b.notification(TIMEOUT)
    array[...] = 0
    assert (notice.kind, notice.data, notice.size) == ("remote_read", 7, array.nbytes)
    assert notice.peer == pair.to_a and read.wait(TIMEOUT).kind == "read"
    assert np.array_equal(got, numbers())
    asyncio.run(pair.a.read_async(memory, got, data=8, notify=pair.to_b))
    assert pair.b.notification(TIMEOUT).data == 8


def test_views_with_gaps_are_sent_and_filled_in_place(pair):
    views = [lambda it, key=key: it[key] for key in KEYS[:-1]] + [np.transpose]
    for view_of in views:
        sent, expected, got = view_of(numbers()), np.zeros(SHAPE, "i4"), np.zeros(SHAPE, "i4")
        view_of(expected)[...] = sent
        flat = bytearray(sent.nbytes)
        for into in (view_of(got), flat):
            receive = pair.b.post_receive(into)
            pair.a.send(pair.to_b, sent, timeout=TIMEOUT)
            receive.wait(TIMEOUT)
        assert np.array_equal(got, expected) and flat == sent.tobytes()

    receive = pair.b.post_receive(memoryview(got := bytearray(b"." * 14))[::2])
    pair.a.send(pair.to_b, [memoryview(b"a-b-c")[::2], b"d", np.broadcast_to(np.uint8(101), 3)])
    assert receive.wait(TIMEOUT).size == 7 and got == b"a.b.c.d.e.e.e."


def test_what_is_regular_may_have_more_parts_than_a_list(local):
    count = 70_000
    theirs, ours = numbers((count, 3)), np.zeros((count, 2), np.int32)
    with local.far.register(theirs) as registration:
        memory = weft.RemoteMemory(local.to_b, registration.key)
        for indices in (range(count), np.arange(count)):
            ours[...] = 0
            local.a.read(weft.pages(memory, indices, 4, offset=8, stride=12), ours[:, 1])
            assert np.array_equal(ours[:, 1], theirs[:, 2]) and not ours[:, 0].any()
        local.a.read(weft.pages(memory, list(range(count)), 8), ours)
        assert np.array_equal(ours.ravel(), theirs.ravel()[: 2 * count])
    assert weft.pages(memory, range(0, 2**50, 2), 8).size == 2**52


def test_indices_of_any_type_select_the_same_pages(local):
    region = local.near.create_region(1024)
    region.array()[...] = np.arange(1024) // 4
    rows = [9, 3, 4, 5, 5, 0, 120]
    arrays = [np.array(rows, kind) for kind in ("i1", "u2", ">i4", "i8", "u8", "O")]
    for indices in (rows, iter(rows), np.repeat(rows, 2)[::2], *arrays):
        local.a.read(weft.pages(region, indices, 1, stride=4), got := bytearray(len(rows)))
        assert list(got) == rows
    assert weft.pages(region, np.array([], int), 8).size == 0
    with pytest.raises(weft.InvalidArgumentError, match="not -3"):
        weft.pages(region, np.array([1, -3], "i1"), 8)


def test_one_list_spans_several_registrations(pair):
    layers = [np.zeros((8, 2048), np.uint8) for _ in range(3)]
    registrations = [pair.far.register(layer) for layer in layers]
    rows = [[5, 1], range(0, 8, 3), [7]]
    target = [
        weft.pages(weft.RemoteMemory(pair.to_b, it.key), indices, 2048)
        for it, indices in zip(registrations, rows, strict=True)
    ]
    pages = np.repeat(np.arange(1, 7, dtype=np.uint8), 2048)
    pair.a.write(target, pages, data=1, timeout=TIMEOUT)
    assert pair.b.notification(TIMEOUT).size == pages.size
    assert [layer[:, -1].tolist() for layer in layers] == [
        [0, 2, 0, 0, 0, 1, 0, 0],
        [3, 0, 0, 4, 0, 0, 5, 0],
        [0, 0, 0, 0, 0, 0, 0, 6],
    ]
    pair.a.read(target, got := np.zeros_like(pages), timeout=TIMEOUT)
    assert np.array_equal(got, pages)

    registrations[2].close()
    with pytest.raises(weft.InvalidKeyError):
        pair.a.write(target, np.zeros_like(pages), timeout=TIMEOUT)
    assert layers[0][5, 0] == 1


def test_bad_strides_and_lists_are_explained(local):
    a, region = local.a, local.near.create_region(1 << 20)
    matrix, remote = weft.shaped(region, "u1", (4, 4)), weft.RemoteMemory(local.to_b, 1)
    overlapping = np.lib.stride_tricks.as_strided(np.zeros(8, "u1"), (3, 4), (2, 1))
    irregular = np.zeros((70_000, 3, 3), "u1")[:, :2, :2]
    word = weft.ranges(remote, [(0, 8)])
    invalid, outside = weft.InvalidArgumentError, weft.OutOfRangeError
    cases = [
        (invalid, "overlap", lambda: a.post_receive(overlapping)),
        (invalid, "ascontiguousarray", lambda: a.post_receive(irregular)),
        (
            invalid,
            "ranges at most",
            lambda: a.read(
                weft.shaped(region, "u1", (300, 900, 3))[:, :400, 0], bytearray(120_000)
            ),
        ),
        (invalid, "has 4 bytes", lambda: a.write(matrix[:, 0], b"12345")),
        (invalid, "array's end", lambda: weft.shaped(region, "u8", (2**31, 2**31))),
        (invalid, "page's offset", lambda: weft.pages(region, range(2**62), 8)),
        (invalid, "page index", lambda: weft.pages(region, range(-1, 4), 8)),
        (invalid, "one region, or one peer", lambda: a.write([matrix[0], word], bytes(12))),
        (invalid, "one region, or one peer", lambda: a.write([], b"")),
        (outside, "outside", lambda: a.write(matrix[:, 3], b"1234", offset=(1 << 20) - 15)),
        (outside, "64 bits", lambda: a.write(matrix[:, 3], b"1234", offset=2**64 - 9)),
        (outside, "axis 1", lambda: matrix[0, 4]),
        (outside, "2 axes", lambda: matrix[0, 0, 0]),
        (TypeError, "weft.pages", lambda: matrix[np.array([0, 1])]),
        (TypeError, "sizes", lambda: a.write([remote, word], bytes(16))),
    ]
    for error, words, call in cases:
        with pytest.raises(error, match=words):
            call()
    assert not region.array().any()
