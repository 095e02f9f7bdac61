"""What many endpoints of one node cost when all talk to all."""

import re
from pathlib import Path

from support import BUILD_DIR, LOCAL, wait_until

KIB = 1 << 10


def exchange(testbed, gateway, programs, endpoints, size, host=LOCAL):
    """The ids of programs that have each sent to all, and now make no call."""
    command = [BUILD_DIR / "tests/weft-bench-all-to-all", f"--socket={gateway.socket}"]
    command += [f"--count={programs}", f"--depth={endpoints}", f"--size={size}"]
    driver = testbed.spawn(command, {}, host)

    def line(start):
        running = driver.running
        found = re.search(rf"^{start} (.*)\n", driver.log(), re.MULTILINE)
        assert found or running, driver.log()
        return found

    ids = wait_until(lambda: line("attached"), "the programs to attach")[1].split()
    driver.tell("")
    wait_until(lambda: line("exchanged"), "the exchange")
    return ids


def test_64_endpoints_fit_the_usual_limit_on_descriptors(testbed, gateway):
    for program in exchange(testbed, gateway, 4, 16, 8, LOCAL.within("prlimit", "--nofile=1024")):
        assert len(list(Path(f"/proc/{program}/fd").iterdir())) < 200


def test_programs_that_make_no_further_call_give_their_bounce_buffers_back(testbed, gateway):
    programs = exchange(testbed, gateway, 8, 1, 256 * KIB)

    def held(program):
        rollup = Path(f"/proc/{program}/smaps_rollup").read_text()
        return int(re.search(r"Pss_Shmem:\s+(\d+) kB", rollup)[1]) * KIB

    wait_until(lambda: max(map(held, programs)) < 256 * KIB, "the memory to go back")
