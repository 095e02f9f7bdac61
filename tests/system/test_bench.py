"""That the benchmark works and judges rightly. Its figures are not looked at here."""

import dataclasses
import itertools
import os
import signal
import sys

import pytest

from bench import record, scale
from bench.checks import CHECKS
from bench.contestants import Contestant
from bench.peers import find_peers
from bench.publish import publish
from bench.results import Finding, RowResult, SweepResult
from bench.rig import Effort, Rig, RunError
from bench.rows import ROWS, SWEEPS
from bench.sampling import Sample, Series, take_samples
from support import BIN_DIR, BUILD_DIR, ROOT, delay_line_unavailable

ROW = {row.id: row for row in ROWS}
NEAR, FAR = 70, 320


def series(role, near=(), far=(), size=8):
    samples = [Sample(f, NEAR, NEAR) for f in near] + [Sample(f, FAR, FAR) for f in far]
    return Series(role, role, size, samples)


def contestant(role, run, name=None, size=8):
    return Contestant(name or role, role, dataclasses.replace(ROW["rate-8"], size=size), run)


@pytest.fixture
def page(tmp_path):
    """A copy of the page of figures, with a copy of the README above it."""
    (tmp_path / "docs").mkdir()
    for name in ("README.md", "docs/performance.md"):
        (tmp_path / name).write_text((ROOT / name).read_text())
    return tmp_path / "docs/performance.md"


def test_every_row_runs_with_every_contestant(testbed, network, tool, page):
    tool("gnuplot")
    tool("ucx_perftest")
    tool("fi_pingpong")
    tool("NPopenmpi")
    tool("valgrind")
    if reason := delay_line_unavailable():
        pytest.skip(reason)
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the benchmark needs two cores")
    report = testbed.directory / "report.json"
    env = {
        "PYTHONPATH": str(ROOT / "tests"),
        "TMPDIR": str(testbed.directory),
        "WEFT_BUILD_DIR": str(BUILD_DIR),
        "WEFT_BIN_DIR": str(BIN_DIR),
    }
    options = ["--samples=1", "--seconds=0.001", "--shrink=50", f"--json={report}"]
    options += ["--sizes", 8192, 300_000]

    bench = testbed.spawn([sys.executable, "-m", "bench", *options], env)
    try:
        assert bench.wait(timeout=600) == 0
    finally:
        bench.send_signal(signal.SIGTERM)  # Unlike SIGKILL, this lets it end what it started.
        bench.wait()

    (figures,) = record.read([report])
    has_mpich = find_peers().mpich
    assert list(figures.rows) == [row.id for row in ROWS if has_mpich or row.program != "MPICH"]
    assert list(figures.sweeps) == [sweep.id for sweep in SWEEPS]
    assert list(figures.scale) == list(CHECKS)
    for everyone in [*figures.rows.values(), *figures.sweeps.values()]:
        assert len(everyone) >= 2 and everyone[0].samples
        assert [each for each in everyone if each.error] == []
        assert all(sample.figure > 0 for each in everyone for sample in each.samples)

    publish([figures], page.parents[1])

    titles = [finding.title for findings in figures.findings().values() for finding in findings]
    assert all(f"| {title} |" in page.read_text() for title in titles)
    assert "| Round trip of 20 ms |" in page.read_text()
    measured = (row for row in ROWS if row.id in figures.rows)
    shown = [row for row in measured if RowResult(row, figures.rows[row.id]).comparisons()]
    assert all(f"| {row.title}, {row.unit} |" in page.read_text() for row in shown)
    for sweep in SWEEPS:
        assert f"(images/{sweep.id}.svg)" in page.read_text()
        assert ">Weft<" in (page.parent / f"images/{sweep.id}.svg").read_text()


def test_idle_endpoints_pairs_and_gateways_stay_within_their_memory(testbed):
    rig, effort = Rig(testbed, (0, 0)), Effort(samples=1)

    findings = scale.idle_endpoints(rig, effort) + scale.idle_gateways(rig, effort)

    memory = [finding for finding in findings if finding.unit in ("KiB", "MB")]
    assert len(memory) == 4
    assert [finding for finding in memory if not 0 < finding.value <= finding.limit] == []


def test_figures_are_ranges_over_the_runs_and_the_rest_of_the_page_stays(tmp_path, page):
    def run(name, **parts):
        (tmp_path / name).write_text(record.Record({"kernel": "k"}, **parts).as_json())
        return tmp_path / name

    def rows(weft):
        return {"rate-8": [series("weft", near=[weft]), series("best peer", near=[10])]}

    first = run("first", rows=rows(11), scale={"scale-crowd": [Finding("Crowd", 1.2, "x", 1.1)]})
    second = run("second", rows=rows(25), scale={"scale-crowd": [Finding("Crowd", 1, "x", 1.1)]})
    rest = page.read_text().split("<!-- to here -->")[1]

    publish(record.read([first, second, run("third", rows=rows(20))]), tmp_path)

    assert (
        "| 11.0 to 25.0 | 10.0 (best peer) | 1.1 to 2.5 | >= 2x: met in 2 of 3 |"
        in page.read_text()
    )
    assert "| Crowd | 1.00 to 1.20x | <= 1.1x: met in 1 of 2 |" in page.read_text()
    assert page.read_text().endswith(rest)
    assert "a second | 1.1 to 2.5 times the rate |" in (tmp_path / "README.md").read_text()


def test_the_readme_has_the_harder_cases_and_a_picture_that_no_page_shows_goes(tmp_path, page):
    def run(added, copy):
        neighbour, transfer = Finding("", added, "ms more", 5), Finding("", copy, "x", None)
        return record.Record(scale={"udp-neighbour": [neighbour], "scale-transfer": [transfer]})

    (tmp_path / "docs/images").mkdir()
    for name in ("sweep-gone.svg", "other.svg"):
        (tmp_path / "docs/images" / name).touch()

    publish([run(2, 0.9), run(3, 0.8)], tmp_path)

    readme = (tmp_path / "README.md").read_text()
    assert "default settings | 2.00 to 3.00 ms more |" in readme
    assert "between regions | 0.80 to 0.90 times the rate |" in readme
    assert [path.name for path in (tmp_path / "docs/images").iterdir()] == ["other.svg"]


def test_runs_of_two_machines_are_not_mixed(tmp_path):
    for kernel in "ab":
        (tmp_path / kernel).write_text(record.Record({"kernel": kernel}).as_json())

    with pytest.raises(RuntimeError, match="its setting is"):
        record.read([tmp_path / "a", tmp_path / "b"])


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', '{"format": 1}'])
def test_a_file_that_is_no_run_is_refused_by_name(tmp_path, text):
    (tmp_path / "odd.json").write_text(text)

    with pytest.raises(RuntimeError, match=r"odd\.json is not a usable run"):
        record.read([tmp_path / "odd.json"])


def test_a_scrape_costs_what_it_moves_the_median_of_its_second():
    def cost(length):
        bursts = [(ms / 1000, 3 if 1000 <= ms < 1000 + length else 1) for ms in range(3000)]
        return scale.scrape_cost(bursts, 1, 1 + length / 1000)

    assert (cost(20), cost(600), cost(1500)) == (1, 3, None)


def test_a_time_is_compared_with_the_lowest_peer_at_the_same_distance():
    everyone = [
        series("weft", near=[1.2, 1.1, 9], far=[2]),
        series("best peer", near=[1], far=[5]),
        series("best peer", near=[2], far=[3]),
    ]

    near, far = RowResult(ROW["latency-4k"], everyone).comparisons()

    assert (near.ratio, near.targets[0].outcome) == (1.2, "missed")
    assert (far.ratio, far.targets[0].outcome) == (2 / 3, "met")


def test_a_rate_is_not_met_while_a_peer_has_no_sample():
    everyone = [
        series("weft", near=[20], far=[20]),
        series("best peer", near=[8], far=[8]),
        series("best peer", far=[4]),
    ]

    near, far = RowResult(ROW["rate-8"], everyone).comparisons()

    assert near.targets[0].outcome == "open"
    assert (far.ratio, far.targets[0].outcome) == (2.5, "met")


def test_added_time_is_judged_by_the_difference():
    def outcome(provider, library):
        everyone = [series("weft", near=[provider]), series("baseline", near=[library])]
        return RowResult(ROW["provider-single"], everyone).comparisons()[0].targets[0].outcome

    assert (outcome(25, 10), outcome(116, 100)) == ("met", "missed")


def test_samples_interleave_and_those_during_a_move_are_dropped():
    turns = []
    contestants = [
        contestant(role, lambda _count, name=name: turns.append(name) or 1e-6)
        for name, role in (("a", "weft"), ("b", "best peer"))
    ]
    probes = itertools.chain([NEAR, FAR], itertools.repeat(FAR))

    a, b = take_samples(contestants, lambda: next(probes), samples=2, seconds=1)

    trials, samples = turns[:2], turns[2:]
    assert (trials, samples) == (["a", "b"], ["a", "b", "a", "b", "a"])
    assert [sample.distance for sample in a.samples] == [None, "far", "far"]
    assert len(b.figures("far")) == 2


def test_a_peer_that_is_behind_another_gets_fewer_turns():
    times = [("weft", 9e-6), *(("best peer", took) for took in (1e-6, 1.05e-6, 1.2e-6, 2e-6))]
    contestants = [contestant(role, lambda _count, took=took: took) for role, took in times]

    everyone = take_samples(contestants, lambda: NEAR, samples=5, seconds=1)

    assert [len(each.samples) for each in everyone] == [5, 5, 5, 2, 1]


def test_a_peer_is_behind_only_those_at_its_own_size():
    contestants = [
        contestant("best peer", lambda _count, took=took: took, size=size)
        for size, took in ((8, 1e-6), (16, 9e-6))
    ]

    everyone = take_samples(contestants, lambda: NEAR, samples=3, seconds=1)

    assert [len(each.samples) for each in everyone] == [3, 3]


def test_one_trial_serves_every_way_of_running_a_program():
    turns = []
    contestants = [
        contestant("best peer", lambda n, name=name: turns.append((name, n)) or 1e-6, name)
        for name in ("TCP, cubic", "TCP, bbr")
    ]

    take_samples(contestants, lambda: NEAR, samples=1, seconds=1)

    assert turns[1:] == [("TCP, cubic", 1_000_000), ("TCP, bbr", 1_000_000)]


def sweep_verdicts(weft, peer):
    """Of a sweep at the sizes 1, 2 and 3, from the rates at each. None is no sample."""
    sweep = dataclasses.replace(SWEEPS[-1], sizes=(1, 2, 3))
    everyone = [
        series(role, near=[rate] if rate else [], size=size)
        for role, rates in (("weft", weft), ("best peer", peer))
        for size, rate in zip(sweep.sizes, rates, strict=True)
    ]
    return [(f.value, f.detail, f.outcome) for f in SweepResult(sweep, everyone).findings()]


def test_a_sweep_is_judged_by_its_worst_size():
    assert sweep_verdicts([4, 5, 6], [4, 10, 5])[0] == (0.5, "at 2 B", "missed")
    assert sweep_verdicts([4, 5, 6], [4, 4, 4])[0] == (1, "at 1 B", "met")
    assert sweep_verdicts([4, 5, 6], [4, None, 4])[0] == (1, "at 1 B", "open")


def test_a_size_is_compared_with_every_smaller_one():
    assert sweep_verdicts([100, 85, 75], [1, 1, 1])[1] == (0.75, "3 B against 1 B", "missed")
    assert sweep_verdicts([100, 85, 90], [1, 1, 1])[1] == (0.85, "2 B against 1 B", "met")
    assert sweep_verdicts([100, None, 90], [1, 1, 1])[1] == (0.9, "3 B against 1 B", "open")


def test_a_finding_may_have_a_limit_on_each_side():
    outcomes = [Finding("", value, "%", 67, least=33).outcome for value in (32, 33, 67, 68)]

    assert outcomes == ["missed", "met", "met", "missed"]


def test_a_run_that_a_slow_start_made_short_is_no_sample():
    times = iter([1e-3, 2e-6, 1e-6])
    slow_starter = contestant("weft", lambda _count: next(times))

    (only,) = take_samples([slow_starter], lambda: NEAR, samples=1, seconds=1)

    assert only.figures("near") == [1]


def test_a_peer_may_fail_but_weft_may_not():
    def broken(_count):
        raise RunError("broken")

    def sample(weft, peer):
        contestants = [contestant("weft", weft), contestant("best peer", peer)]
        return take_samples(contestants, lambda: FAR, samples=1, seconds=1)

    assert [series.error for series in sample(lambda _count: 1e-6, broken)] == [None, "broken"]
    with pytest.raises(RunError):
        sample(broken, lambda _count: 1e-6)
