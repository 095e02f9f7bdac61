"""libweft as its users meet it: the documented example, and what it brings into their process."""

import re

import pytest

from support import BUILD_DIR, LOCAL, ROOT

PING_PONG = BUILD_DIR / "examples/ping_pong"
LIBRARY = BUILD_DIR / "lib/libweft.so"


@pytest.mark.parametrize("example", ["ping_pong", "remote_memory", "strides", "connection"])
def test_the_docs_show_the_compiled_example_and_it_is_short(example):
    source = (ROOT / f"docs/examples/{example}.cc").read_text()
    assert source in (ROOT / "docs/programming.md").read_text()
    assert len(source.splitlines()) < 40


@pytest.mark.parametrize(
    ("example", "output"),
    [
        ("remote_memory", "delivery 42 brought 8192 bytes\n"),
        ("strides", "read 7 took 800000 bytes, and row 1 begins with 10\n"),
        ("connection", "connected, with 5 bytes of private data\n"),
    ],
)
def test_an_example_of_one_program_runs(gateway, example, output):
    assert LOCAL.run(BUILD_DIR / "examples" / example, env=gateway.env).stdout == output


@pytest.mark.parametrize("transport", ["shm", "udp"])
def test_the_example_plays(testbed, gateway, transport):
    far = gateway if transport == "shm" else testbed.gateway()
    pong = testbed.spawn([PING_PONG, "pong"], far.env)
    ping = LOCAL.run(PING_PONG, "ping", f"{far.address}/default/default/pong", env=gateway.env)
    assert ping.stdout == "default/default/ping: the ball was hit 2000 times\n"
    assert pong.wait() == 0
    sent = gateway.metrics().total("weft_domain_bytes_total", op="send", transport=transport)
    assert sent == (8000 if far is gateway else 4000)


def test_the_library_links_only_the_runtimes():
    needed = re.findall(r"NEEDED.*\[(lib\w[\w+]*)", LOCAL.run("readelf", "-d", LIBRARY).stdout)
    assert "libc" in needed
    assert set(needed) <= {"libc", "libm", "libgcc_s", "libstdc++"}


def test_the_library_exports_only_its_classes_and_installs_no_signal_handler():
    exported = LOCAL.run("nm", "-DC", "--defined-only", "-j", LIBRARY).stdout.splitlines()
    assert {name.split("::")[1] for name in exported} == {
        "AddressVector",
        "CompletionCounter",
        "CompletionQueue",
        "Domain",
        "Endpoint",
        "EventQueue",
        "Region",
        "Registration",
    }
    imported = LOCAL.run("nm", "-D", "--undefined-only", "-j", LIBRARY).stdout.split()
    assert not {"signal", "sigaction"} & {name.partition("@")[0] for name in imported}
