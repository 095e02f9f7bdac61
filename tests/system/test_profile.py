"""A fabric's profile, against a program that knows how many calls it makes."""

import json
import re
from collections import Counter

import pytest

from support import BUILD_DIR, wait_until
from support.holdings import descriptors


class Caller:
    """A running weft-known-calls."""

    def __init__(self, testbed, gateway, *mode, counter=""):
        env = {**gateway.env, "WEFT_PROFILE_COUNTER": counter}
        self.process = testbed.spawn([BUILD_DIR / "tests/weft-known-calls", *mode], env)
        self.answered = 0

    def call(self, command):
        def answer():
            assert self.process.running, self.process.log()
            return self.process.log().split("\n")[self.answered : -1]

        self.process.tell(command)
        [line] = wait_until(answer, f"the answer to {command!r}")
        self.answered += 1
        return Counter(json.loads(line))

    def perf_events(self):
        return sum("perf_event" in target for target in descriptors(self.process).values())


def switch(gateway, state):
    gateway.ctl("update", "fabric", "default", "--profile", state)


def entries(gateway, fabric="default"):
    return gateway.ctl_json("profile", fabric).get("entries", [])


def calls(gateway):
    total = Counter()
    for entry in entries(gateway):
        total[entry["operation"]] += entry["calls"]
    return total


def counters(gateway):
    return {(entry["counter"], entry["unit"]) for entry in entries(gateway)}


def logged_calls(gateway):
    lines = re.findall(r"fabric default: profile: (\w+): (\d+) calls", gateway.log())
    return Counter({operation: int(count) for operation, count in lines})


@pytest.mark.parametrize("mode", [(), ("thread-safe",)])
def test_it_is_switched_on_and_off_under_a_running_program(testbed, gateway, mode):
    caller = Caller(testbed, gateway, *mode)
    caller.call("all 3")
    assert gateway.ctl_json("profile", "default")["enabled"] is False
    assert "--profile on" in gateway.ctl("profile", "default").stdout
    assert caller.perf_events() == 0

    switch(gateway, "on")
    assert not calls(gateway)
    made = caller.call("all 10")
    assert len(made) == 16
    assert calls(gateway) == made
    assert all(entry["total"] > 0 for entry in entries(gateway))
    assert re.search(r"^send +10 +\d+ +[\d.]+ ", gateway.ctl("profile", "default").stdout, re.M)

    gateway.ctl("label", "fabric", "default", "changed=yes")
    made += caller.call("all 1")
    switch(gateway, "off")
    caller.call("all 5")
    assert calls(gateway) == made
    assert "turned off at" in gateway.ctl("profile", "default").stdout

    switch(gateway, "on")
    again = caller.call("all 2")
    assert calls(gateway) == again


def test_closed_endpoints_stay_in_the_totals_which_deletion_logs(testbed, gateway):
    gateway.ctl("create", "fabric", "other", "--profile", "on")
    switch(gateway, "on")
    killed, alive = Caller(testbed, gateway), Caller(testbed, gateway)
    made = killed.call("all 4") + alive.call("all 3")
    killed.process.kill()
    wait_until(lambda: len(gateway.ctl_json("list", "endpoints")) == 1, "the endpoint to close")
    assert calls(gateway) == made
    assert entries(gateway, "other") == []

    made += alive.call("all 2")
    gateway.ctl("delete", "fabric", "default", "--force")
    assert logged_calls(gateway) == made
    gateway.ctl("create", "fabric", "default", "--profile", "on")
    assert not calls(gateway)


def test_a_stopping_gateway_logs_it_and_the_next_starts_from_zero(testbed, gateway):
    switch(gateway, "on")
    caller = Caller(testbed, gateway)
    made = caller.call("all 4")
    gateway.restart()
    assert logged_calls(gateway) == made
    wait_until(
        lambda: gateway.ctl_json("list", "endpoints")[0]["state"] == "attached", "it to re-attach"
    )
    assert not calls(gateway)
    made = caller.call("all 2")
    assert calls(gateway) == made


def test_perf_events_are_per_thread_and_end_with_it(testbed, gateway):
    switch(gateway, "on")
    caller = Caller(testbed, gateway, "thread-safe", counter="task-clock")
    made = caller.call("all 2")
    if caller.perf_events() == 0:
        pytest.skip("perf_event_open is refused here")
    made += caller.call("threads 2000") + caller.call("fork 3") + caller.call("all 1")
    assert calls(gateway) == made
    assert counters(gateway) == {("task-clock", "nanoseconds")}
    assert all(entry["total"] > 0 for entry in entries(gateway))
    assert caller.perf_events() == 1


def test_by_default_it_counts_cycles_if_it_gets_a_counter(testbed, gateway):
    switch(gateway, "on")
    caller = Caller(testbed, gateway)
    caller.call("all 2")
    expected = ("cpu-cycles", "cycles") if caller.perf_events() else ("clock", "nanoseconds")
    assert counters(gateway) == {expected}


@pytest.mark.parametrize(("mode", "counter"), [("refuse", "task-clock"), ("kill", "")])
def test_under_a_seccomp_filter_it_uses_the_clock(testbed, gateway, mode, counter):
    switch(gateway, "on")
    made = Caller(testbed, gateway, mode, counter=counter).call("all 3")
    assert calls(gateway) == made
    assert counters(gateway) == {("clock", "nanoseconds")}


def test_it_is_shown_to_those_who_may_see_the_fabric(testbed):
    gateway = testbed.secure_gateway()
    gateway.ctl("create", "fabric", "ml", "--profile", "on")
    for user, fabric, code in (
        ("viewer", "ml", 0),
        ("owner-ml", "ml", 0),
        ("owner-web", "ml", 8),
        ("owner-web", "nope", 8),
        ("admin", "nope", 3),
    ):
        assert gateway.ctl("--context", user, "profile", fabric, check=False).returncode == code
