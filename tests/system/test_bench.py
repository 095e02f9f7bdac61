"""That the benchmark works and judges rightly. Its figures are not looked at here."""

import itertools
import json
import os
import signal
import sys

import pytest

from bench.contestants import Contestant
from bench.results import RowResult
from bench.rig import RunError
from bench.rows import ROWS
from bench.sampling import Sample, Series, take_samples
from support import BIN_DIR, BUILD_DIR, ROOT

ROW = {row.id: row for row in ROWS}
NEAR, FAR = 70, 320


def series(role, near=(), far=()):
    samples = [Sample(f, NEAR, NEAR) for f in near] + [Sample(f, FAR, FAR) for f in far]
    return Series(Contestant(role, role, run=None), samples=samples)


def test_every_row_runs_with_every_contestant(testbed, network, tool):
    tool("ucx_perftest")
    tool("fi_pingpong")
    tool("NPopenmpi")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the benchmark needs two cores")
    report, markdown = testbed.directory / "report.json", testbed.directory / "report.md"
    env = {
        "PYTHONPATH": str(ROOT / "tests"),
        "TMPDIR": str(testbed.directory),
        "WEFT_BUILD_DIR": str(BUILD_DIR),
        "WEFT_BIN_DIR": str(BIN_DIR),
    }
    options = ["--samples=1", "--seconds=0.001", f"--json={report}", f"--markdown={markdown}"]

    bench = testbed.spawn([sys.executable, "-m", "bench", *options], env)
    try:
        assert bench.wait(timeout=600) == 0
    finally:
        bench.send_signal(signal.SIGTERM)  # Unlike SIGKILL, this lets it end what it started.
        bench.wait()

    assert json.loads(report.read_text())["restart_milliseconds"][0] > 0
    assert "(udp-restart)" in markdown.read_text()
    rows = json.loads(report.read_text())["rows"]
    assert [row["id"] for row in rows] == list(ROW)
    for row in rows:
        assert f"({row['id']})" in markdown.read_text()
        assert len(row["contestants"]) >= 2
        for contestant in row["contestants"]:
            assert contestant["error"] is None
            assert all(sample["figure"] > 0 for sample in contestant["samples"])
        assert row["contestants"][0]["samples"]


def test_a_time_is_compared_with_the_lowest_peer_at_the_same_distance():
    everyone = [
        series("weft", near=[1.2, 1.1, 9], far=[4]),
        series("best peer", near=[1], far=[5]),
        series("best peer", near=[2], far=[3]),
    ]

    near, far = RowResult(ROW["latency-4k"], everyone).comparisons()

    assert (near.ratio, near.first.outcome, near.targets[0].outcome) == (1.2, "met", "missed")
    assert (far.ratio, far.first.outcome) == (4 / 3, "missed")


def test_a_rate_is_not_met_while_a_peer_has_no_sample():
    everyone = [
        series("weft", near=[10], far=[10]),
        series("best peer", near=[8], far=[8]),
        series("best peer", far=[4]),
    ]

    near, far = RowResult(ROW["rate-8"], everyone).comparisons()

    assert (near.first.outcome, near.targets[0].outcome) == ("open", "missed")
    assert (far.ratio, far.first.outcome) == (1.25, "met")


def test_added_time_is_judged_by_the_difference():
    def outcome(provider, library):
        everyone = [series("weft", near=[provider]), series("baseline", near=[library])]
        return RowResult(ROW["provider-single"], everyone).comparisons()[0].first.outcome

    assert (outcome(25, 10), outcome(116, 100)) == ("met", "missed")


def test_samples_interleave_and_those_during_a_move_are_dropped():
    turns = []
    contestants = [
        Contestant(name, role, lambda _count, name=name: turns.append(name) or 1e-6)
        for name, role in (("a", "weft"), ("b", "best peer"))
    ]
    probes = itertools.chain([NEAR, FAR], itertools.repeat(FAR))

    a, b = take_samples(ROW["rate-8"], contestants, lambda: next(probes), samples=2, seconds=1)

    trials, samples = turns[:2], turns[2:]
    assert (trials, samples) == (["a", "b"], ["a", "b", "a", "b", "a"])
    assert [sample.distance for sample in a.samples] == [None, "far", "far"]
    assert len(b.figures("far")) == 2


def test_a_peer_may_fail_but_weft_may_not():
    def broken(_count):
        raise RunError("broken")

    def sample(weft, peer):
        contestants = [Contestant("a", "weft", weft), Contestant("b", "best peer", peer)]
        return take_samples(ROW["rate-8"], contestants, lambda: FAR, samples=1, seconds=1)

    assert [series.error for series in sample(lambda _count: 1e-6, broken)] == [None, "broken"]
    with pytest.raises(RunError):
        sample(broken, lambda _count: 1e-6)
