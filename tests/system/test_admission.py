"""Who may attach, whom a gateway may dial, and the limits on connections and calls."""

import contextlib
import json
import os
import select
import socket

import pytest

from support import BIN_DIR, LOCAL, TIMEOUT, Pki, wait_until
from support.attach_client import Code
from support.traffic import start_traffic

TOKEN = "a-domain-token-0123456789"
SHARED = f"""
- {{kind: Fabric, name: default, secret: shared}}
- {{kind: Domain, name: default/default, user_ids: [{os.getuid()}]}}
"""


@pytest.fixture
def node(testbed):
    """node(*flags) is a gateway with TLS whose default/default admits this user."""

    def node(*flags, **options):
        gateway = testbed.secure_gateway(*flags, **options)
        gateway.ctl("apply", "-f", "-", input=SHARED)
        return gateway

    return node


def test_attaching_needs_the_token_or_a_listed_user_id(testbed, connect):
    gateway = testbed.secure_gateway()
    gateway.ctl("create", "fabric", "f")
    gateway.ctl("create", "domain", "f/d")

    def hello(token="", domain="f/d"):
        return connect(gateway, domain=None).hello(domain, token=token)

    assert hello().code == Code.PERMISSION_DENIED
    assert hello(domain="f/x").text == hello().text.replace("f/d", "f/x")

    gateway.ctl("update", "domain", "f/d", "--user-ids", os.getuid() + 1)
    gateway.ctl("update", "domain", "f/d", "--attach-token-file", "-", input=f"{TOKEN}\r\n")
    gateway.restart()
    for wrong in ("", TOKEN[:-1], TOKEN + "0", TOKEN.upper()):
        assert hello(wrong).code == Code.PERMISSION_DENIED
    hello(TOKEN).ok()

    gateway.ctl("update", "domain", "f/d", "--user-ids", f"{os.getuid()},{os.getuid()}")
    assert gateway.ctl_json("get", "domain", "f/d")["user_ids"] == [os.getuid()]
    hello().ok()
    gateway.ctl("apply", "-f", "-", input="{kind: Domain, name: f/d}")  # It keeps the token.
    assert hello().code == Code.PERMISSION_DENIED
    hello(TOKEN).ok()
    short = gateway.ctl(
        "update", "domain", "f/d", "--attach-token-file", "-", input="x", check=False
    )
    assert (short.returncode, "16 to 1024" in short.stderr) == (2, True)


def test_a_dev_domain_is_open_until_it_has_a_token_and_its_programs_stay(testbed, gateway):
    def attach(**env):
        command = [BIN_DIR.parent / "tests/weft-exercise", "hold"]
        return testbed.spawn(command, {**gateway.env, **env})

    early = testbed.exercise(gateway, "hold", name="early")
    early.expect("ready")
    path = testbed.directory / "token"
    path.write_text(f"{TOKEN}\n")
    gateway.ctl("update", "domain", "default/default", "--attach-token-file", path)
    refused = attach()
    assert refused.wait() == 1
    assert "WEFT_TOKEN_FILE" in refused.log()
    admitted = attach(WEFT_TOKEN_FILE=str(path))
    wait_until(lambda: "ready" in admitted.log(), "the program with the token to attach")

    gateway.restart()
    wait_until(
        lambda: gateway.metrics().value("weft_attachments", state="attached") == 2,
        "both programs to re-attach",
    )


def test_gateways_peer_over_tls_by_name_whatever_their_address(testbed, node, seed):
    a, b = (node("--allow-peer", "127.0.0.0/29", ip=ip) for ip in ("127.0.0.2", "127.0.0.3"))
    start_traffic(testbed, "large", a, b, seed, count=8).result()
    a.ctl("put", "-", "default/default/r", input="bytes")
    a.ctl("copy", "default/default/r", f"{b.address}/default/default/r")
    assert b.ctl("cat", "default/default/r").stdout == "bytes"
    assert '"role":"peer"' in b.log()

    new = Pki(testbed.directory / "new")
    for gateway in (a, b):
        new.mount(gateway.tls_dir)
    wait_until(lambda: a.log().count("using a certificate") == 2, "the new certificate")
    b.restart()
    a.ctl("ping", b.address, "-c", 1, env={"WEFT_CONFIG": str(new.contexts)})


def test_a_gateway_of_another_ca_or_name_is_no_peer(testbed, node, gateway):
    allow = ("--allow-peer", "127.0.0.1")
    a = node(*allow)
    foreign = node(*allow, pki=Pki(testbed.directory / "other"))
    choosy_pki = Pki(testbed.directory / "choosy", "--host", "weft.example")
    choosy = node(*allow, "--tls-peer-name", "weft.example", pki=choosy_pki)
    both = testbed.pki.ca.read_text() + choosy_pki.ca.read_text()
    for pki, each in ((testbed.pki, a), (choosy_pki, choosy)):
        pki.mount(each.tls_dir, ca_crt=both)
        each.restart()
    for source, target, words in [
        (a, foreign, "certificate verify failed"),
        (choosy, a, "weft.example is not in peer certificate"),
        (a, choosy, "the DNS name weft.example"),
        (a, gateway, "unreachable"),
        (gateway, a, "unreachable"),
    ]:
        assert words in source.ctl("ping", target.address, "-c", 1, check=False).stderr
    assert a.ctl_json("list", "peers") == []


@pytest.fixture
def outsider():
    """An address outside the tests' allow-lists, which must hear nothing."""
    with socket.create_server(("127.0.0.1", 0)) as tcp:
        yield tcp.getsockname()[1]
        assert select.select([tcp], [], [], 0)[0] == []


@pytest.mark.parametrize(
    "allowed", [[], ["127.0.0.2"], ["127.0.0.0/8:1"], ["127.0.0.0/8", "*.weft.invalid"]], ids=str
)
def test_nothing_outside_the_allow_list_is_dialled(node, connect, outsider, allowed):
    gateway = node(*(f"--allow-peer={entry}" for entry in allowed))
    gateway.ctl("put", "-", "default/default/r", input="bytes")
    client = connect(gateway)
    hosts = ["localhost"] if len(allowed) == 2 else ["localhost", "127.0.0.1", "[::ffff:127.0.0.1]"]
    for address in (f"{host}:{outsider}" for host in hosts):
        name = f"{address}/default/default/x"
        for reply in (client.resolve(name), client.open_region(name)):
            assert (reply.code, "--allow-peer" in reply.text) == (Code.PERMISSION_DENIED, True)
        for command in (["ping", address], ["copy", "default/default/r", name]):
            result = gateway.ctl(*command, check=False)
            assert (result.returncode, "--allow-peer" in result.stderr) == (8, True)
        assert "--allow-peer" in gateway.ctl("doctor", address, check=False).stdout


def test_an_allowed_name_is_dialled(node):
    a, b = (node("--allow-peer", "127.0.0.1, LocalHost") for _ in range(2))
    a.ctl("ping", f"localhost:{b.port}", "-c", 1)


def test_an_advertised_address_must_be_allowed_too(node, outsider):
    liar = node("--allow-peer", "any", "--advertise", f"127.0.0.1:{outsider}")
    gateway = node("--allow-peer", liar.address)
    assert "advertises another" in gateway.ctl("ping", liar.address, check=False).stderr
    assert "--allow-peer" in liar.ctl("ping", gateway.address, check=False).stderr
    assert gateway.metrics().total("weft_link_packets_total") == 0


def test_an_address_that_a_program_holds_must_be_allowed_too(testbed, node, seed):
    a, b = (node("--allow-peer", "127.0.0.1") for _ in range(2))
    traffic = start_traffic(testbed, "ping-pong", a, b, seed)
    traffic.active.expect_progress()
    a.flags = ["--allow-peer", "127.0.0.2"]
    a.restart()  # The program looks no name up again: it has the address in binary form.
    assert "--allow-peer" in traffic.active.expect("error")["message"]


def test_attachments_are_limited(testbed, connect):
    gateway = testbed.gateway("--max-attachments", 2)
    first, _, third = connect(gateway), connect(gateway), connect(gateway, domain=None)
    refusal = third.hello()
    assert (refusal.code, "--max-attachments" in refusal.text) == (Code.RESOURCE_EXHAUSTED, True)
    first.close()
    wait_until(lambda: third.hello().code == Code.OK, "the place to be free")


def test_connections_are_limited_for_each_host_and_in_all(testbed):
    gateway = testbed.gateway("--max-connections", 8)

    def accepted(stack, source):
        address = ("127.0.0.1", gateway.port)
        connection = stack.enter_context(socket.create_connection(address, TIMEOUT, (source, 0)))
        return connection.recv(1) != b""  # The server's HTTP/2 settings come first.

    with contextlib.ExitStack() as stack:
        assert [accepted(stack, "127.0.0.2") for _ in range(3)] == [True, True, False]
        assert all(accepted(stack, f"127.0.0.{host}") for host in range(3, 9))
        assert "--max-connections" in gateway.ctl("get", "node", check=False).stderr
        assert "--max-connections allows 8" in gateway.log()
    for _ in range(5):
        wait_until(lambda: gateway.ctl("get", "node", check=False).returncode == 0, "room again")


def test_one_user_cannot_take_every_watch(testbed):
    gateway = testbed.secure_gateway()
    gateway.ctl("create", "fabric", "ml")
    command = [BIN_DIR / "weftctl", "watch", "fabrics", "-o", "name"]
    watches = [testbed.spawn(command, {**gateway.env, "WEFT_CONTEXT": "viewer"}) for _ in range(64)]
    wait_until(lambda: all(watch.log() == "ml\n" for watch in watches), "every watch to begin")
    refusal = gateway.ctl("--context", "viewer", "watch", "fabrics", check=False)
    assert (refusal.returncode, "64 calls" in refusal.stderr) == (6, True)
    gateway.ctl("--context", "owner-ml", "get", "fabric", "ml")
    watches[0].kill()
    wait_until(
        lambda: gateway.ctl("--context", "viewer", "get", "node", check=False).returncode == 0,
        "the watch's place to be free",
    )


def test_a_request_over_the_limit_is_refused(gateway, tool):
    request = json.dumps({"fabric_id": "f", "fabric": {"labels": {"a": "x" * (4 << 20)}}})
    method = "weft.v1.GatewayService/CreateFabric"
    command = [tool("grpcurl"), "-plaintext", "-d", "@", gateway.address, method]
    refusal = LOCAL.run(*command, input=request, check=False).stderr
    assert "ResourceExhausted" in refusal
    assert "4194304" in refusal
