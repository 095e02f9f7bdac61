"""The package under test is the one in the build directory."""

import sys
import textwrap

import pytest

from support import BUILD_DIR

SITE = BUILD_DIR / "python"
sys.path.insert(0, str(SITE))

import weft  # noqa: E402


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    for name in ("WEFT_DOMAIN", "WEFT_GATEWAY", "WEFT_SOCKET", "WEFT_TOKEN_FILE"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def domain(gateway):
    with weft.attach(socket=gateway.socket) as domain:
        yield domain


class Pair:
    """Endpoint `a` of `near`, and `b` of `far`, which lends its regions to `a`."""

    def __init__(self, near, far, prefix, transport):
        self.near, self.far, self.prefix, self.transport = near, far, prefix, transport
        self.a, self.b = near.create_endpoint("a"), far.create_endpoint("b")
        self.to_b = self.a.resolve(prefix + self.b.name)
        self.to_a = self.b.resolve(self.a.address)

    def region(self, size, **options):
        """The owner's handle, and the one that `a` uses."""
        owned = self.far.create_region(size, **options)
        return owned, self.near.open_region(self.prefix + owned.name)


@pytest.fixture
def local(gateway, domain):
    with weft.attach(socket=gateway.socket) as far:
        yield Pair(domain, far, "", "shm")


@pytest.fixture
def distant(remote, domain):
    with weft.attach(socket=remote.socket) as far:
        yield Pair(domain, far, f"{remote.address}/", "udp")


@pytest.fixture(params=["local", "distant"])
def pair(request, testbed):
    return request.getfixturevalue(request.param)


@pytest.fixture
def script(testbed, gateway):
    """script(source, *arguments) starts a Python program that has imported weft."""

    def script(source, *arguments):
        program = f"import os, sys, weft\n{textwrap.dedent(source)}"
        environment = {**gateway.env, "PYTHONPATH": str(SITE)}
        command = [sys.executable, "-u", "-X", "dev", "-c", program, *arguments]
        return testbed.spawn(command, environment)

    return script
