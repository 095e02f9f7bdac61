"""The demo, as ./dev demo runs it once the build is done."""

import contextlib
import hashlib
import os
import random
import re
import signal
import sys
from pathlib import Path

import pytest

from support import BIN_DIR, BUILD_DIR, LOCAL, ROOT, wait_until


@pytest.fixture
def scratch(testbed):
    """Where the demo makes its directory."""
    path = testbed.directory / "tmp"
    path.mkdir()
    yield path
    for pid in gateways_in(path):
        os.kill(pid, signal.SIGKILL)


@pytest.fixture
def start_demo(testbed, scratch):
    env = {
        "PYTHONPATH": str(ROOT / "tests"),
        "TMPDIR": str(scratch),
        "WEFT_BUILD_DIR": str(BUILD_DIR),
        "WEFT_BIN_DIR": str(BIN_DIR),
    }
    return lambda *arguments: testbed.spawn([sys.executable, "-m", "demo", *arguments], env)


def gateways_in(directory):
    """The processes whose --state-dir is under `directory`."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if f"--state-dir\0{directory}/".encode() in path.read_bytes():
                found.append(int(path.parent.name))
    return found


def assert_nothing_left(scratch):
    assert gateways_in(scratch) == []
    assert list(scratch.iterdir()) == []


def test_the_demo_copies_a_file_shows_counters_and_cleans_up(testbed, start_demo, scratch, seed):
    content = random.Random(seed).randbytes(3_000_001)
    file = testbed.directory / "a file's name"
    file.write_bytes(content)

    demo = start_demo(file)

    assert demo.wait(timeout=300) == 0
    output = demo.log()
    assert f"verified: {hashlib.sha256(content).hexdigest()}" in output
    for counter in ("A +alice +send +shm", "B +carol +receive +udp", r"_gateway +\w+ +udp"):
        assert re.search(rf"{counter} +[1-9]", output)
    assert "3,000,001" in output
    assert_nothing_left(scratch)


def test_the_demo_on_the_efa_model_uses_efa_and_says_whose_timings_they_are(start_demo, scratch):
    demo = start_demo("--efa-model")

    assert demo.wait(timeout=300) == 0
    output = demo.log()
    assert "is the model's, and not EFA's" in output and "verified: " in output
    for counter in ("B +carol +receive +efa", r"_gateway +\w+ +efa", r"B +rdmap82s0"):
        assert re.search(rf"{counter} +[1-9]", output)
    assert re.search(r"connection +ok .* over efa with RDMA read", output)
    assert_nothing_left(scratch)


def test_keep_leaves_gateways_on_which_the_suggestions_work(start_demo, scratch):
    demo = start_demo("--keep")

    assert demo.wait(timeout=300) == 0
    assert len(gateways_in(scratch)) == 2
    suggestions, cleanup = demo.log().split("Try:")[1].split("To stop them and clean up:")
    finite = [line for line in suggestions.splitlines() if not line.endswith(" top")]
    assert "alice" in LOCAL.run("bash", "-ec", "\n".join(finite)).stdout
    LOCAL.run("bash", "-ec", cleanup)
    wait_until(lambda: not gateways_in(scratch), "the gateways to end")
    assert_nothing_left(scratch)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_an_interrupted_demo_cleans_up(start_demo, scratch, number):
    demo = start_demo("--keep")
    wait_until(lambda: "Exchange tagged messages" in demo.log(), "the demo's third step")

    demo.send_signal(number)

    assert demo.wait() == 128 + number
    assert "Traceback" not in demo.log()
    assert_nothing_left(scratch)


def test_a_demo_that_fails_says_why_and_cleans_up(start_demo, scratch):
    demo = start_demo("--keep")
    wait_until(lambda: "Provision over gRPC" in demo.log(), "the demo's second step")

    for pid in gateways_in(scratch):
        os.kill(pid, signal.SIGKILL)

    assert demo.wait(timeout=300) == 1
    assert "error: " in demo.log()
    assert_nothing_left(scratch)


def test_a_missing_file_is_refused_before_anything_starts(start_demo, scratch):
    demo = start_demo("no-such-file")

    assert demo.wait() == 2
    assert "no-such-file is not a readable file" in demo.log()
    assert_nothing_left(scratch)
