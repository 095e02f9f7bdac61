"""./dev hardware and ./dev instructions on the EFA model, as they run once the build is done."""

import re
import signal
import sys

import pytest

from bench import callgrind
from support import BIN_DIR, BUILD_DIR, LOCAL, ROOT, free_port, wait_until
from support.efa import EfaInstance


@pytest.fixture
def start(testbed):
    scratch = testbed.directory / "tmp"
    scratch.mkdir()
    env = {
        "PYTHONPATH": str(ROOT / "tests"),
        "TMPDIR": str(scratch),
        "WEFT_BUILD_DIR": str(BUILD_DIR),
        "WEFT_BIN_DIR": str(BIN_DIR),
    }
    started = []

    def start(module, *arguments):
        started.append(testbed.spawn([sys.executable, "-m", module, *arguments], env))
        return started[-1]

    yield start
    for process in started:
        process.send_signal(signal.SIGINT)
        process.wait()
    assert list(scratch.iterdir()) == []


@pytest.fixture
def run_against_server(testbed, start):
    """Returns the exit status and the report."""
    model = ("--efa-model", testbed.directory / "efa")
    port = free_port()
    server = start("hardware", "serve", "127.0.0.1", "--port", port, *model)
    wait_until(lambda: "Serving" in server.log() or not server.running, "the serving end")

    def run():
        report = testbed.directory / "report.md"
        ends = ("127.0.0.1", f"127.0.0.1:{port}", "--port", free_port())
        brief = ("--seconds", 0.05, "--copy-mib", 8, "--report", report)
        return start("hardware", "run", *ends, *model, *brief).wait(300), report.read_text()

    return run


def test_runs_pass_and_their_reports_say_that_the_timings_are_a_models(run_against_server):
    for _ in range(2):
        status, report = run_against_server()

        assert status == 0 and "FAILED" not in report
        benchmarks = report.split("## Benchmarks")[1].split("##")[0]
        assert "timings are the model's" in benchmarks
        assert len(re.findall(r"\| ok \| [\d.e+]+ \S+ on the model", benchmarks)) == 5
        for check in ("doctor here", "doctor there", "copy there and back", "traffic: rma"):
            assert f"{check} | ok" in report
        assert "4 x efa 1d0f:efa1, with read (modelled)" in report
        assert "hw_counters/rdma_read_bytes" in report


def test_a_silent_peer_gives_a_failed_report_with_the_fix(testbed, run_against_server):
    EfaInstance(testbed.directory / "efa", 1, 1, {"devices": 4}, LOCAL).fail()

    status, report = run_against_server()

    assert status == 1
    assert report.startswith("# Weft over efa: FAILED")
    assert "security group" in report and "None was run." in report


def test_a_run_without_rdma_read_fails(testbed, run_against_server):
    EfaInstance(testbed.directory / "efa", 0, 1, {"devices": 4}, LOCAL).inject_error(
        3, count=1_000_000, into="rdma", device=2
    )

    status, report = run_against_server()

    assert status == 1
    assert "no bulk came by RDMA read on" in report


def test_a_gateway_that_is_not_serving_is_left_alone(testbed, start, gateway):
    report = testbed.directory / "report.md"
    ends = ("127.0.0.1", gateway.address, "--port", free_port())

    run = start("hardware", "run", *ends, "--report", report)

    assert run.wait() == 1
    assert "was not started by ./dev hardware serve" in run.log()
    assert gateway.ctl_json("list", "regions") == [] and not report.exists()


def test_a_pass_costs_what_the_poller_ran_and_not_what_the_model_did():
    def dump(more=""):
        return (
            "\npart: 1\ndesc: Trigger: --dump-before=Receive\n"
            "ob=/weftd\nfn=Poll\n0 10\n"
            "cob=/libweft-efa-model.so\ncfn=post\ncalls=1 0\n0 1100\n"
            f"cob=/libc.so\ncfn=memcpy\ncalls=1 0\n0 5\n{more}"
            "ob=/libweft-efa-model.so\nfn=post\n0 100\n"
            "cob=/libc.so\ncfn=memcpy\ncalls=1 0\n0 1000\n"
            "ob=/libc.so\nfn=memcpy\n0 1005\ntotals: 1115\n"
        )

    idle = dump("cfn=weft::gateway::Shard::Sleep()\ncalls=1 0\n0 0\n")
    work = callgrind.work_in(dump() + idle + dump() + dump()[:-20])

    assert work == callgrind.Work(busy=callgrind.Passes(2, 30), idle=callgrind.Passes(1, 15))


def test_instructions_are_counted(start, tool):
    tool("valgrind")

    counting = start("bench.instructions", "--case", "shared", "--scale", 0.1)

    assert counting.wait(300) == 0
    sender, receiver = re.findall(r"\| MiB \| ([\d,]+) \| ([\d,]+) \|", counting.log())[0]
    # A copy of one MiB alone would take more: the model's are not counted.
    assert all(100 < int(figure.replace(",", "")) < 30_000 for figure in (sender, receiver))


def test_a_page_of_a_list_costs_the_reader_no_more_than_the_manual_says(start, tool):
    tool("valgrind")

    counting = start("bench.instructions", "--case", "pages", "--scale", 0.5)

    assert counting.wait(300) == 0
    owner, reader = re.findall(r"\| page \| ([\d,]+) \| ([\d,]+) \|", counting.log())[0]
    assert int(owner) < 50 < int(reader) <= 900
