"""Gateways and libraries of an older release are refused, and their users are told the step.

The older side is played by hand, with the bytes that the release of wire version 1 sends.
"""

import hashlib
import hmac
import json
import socket
import struct
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from support import ROOT, TIMEOUT, free_port, wait_until
from support.attach_client import Code, string
from support.storage import await_log

STEP = 'restart the programs (see "Upgrade steps" in CHANGELOG.md)'
SECRET = "the-secret-of-the-fabric"
SERVICE = "weft.v1.PeeringService"


def field(number, value):
    """A short string or message, in protobuf's encoding."""
    data = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(data)]) + data


def proof(prover, nonce, kind, message):
    parts = (f"weft {prover} 1".encode(), nonce, f"weft.v1.{kind}".encode(), message)
    text = b"".join(b"%d:%b" % (len(part), part) for part in parts)
    return hmac.digest(SECRET.encode(), text, hashlib.sha256)


def refusal_of(gateway, method, request):
    nonce = bytes(16)
    metadata = {
        "weft-nonce-bin": nonce,
        "weft-proof-bin": proof("caller", nonce, f"{method}Request", request),
    }
    with (
        grpc.insecure_channel(gateway.address, [("grpc.enable_http_proxy", 0)]) as channel,
        pytest.raises(grpc.RpcError) as refused,
    ):
        channel.unary_unary(f"/{SERVICE}/{method}")(request, TIMEOUT, tuple(metadata.items()))
    assert refused.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    return refused.value.details()


@pytest.fixture
def member(testbed, gateway):
    """A gateway that has the fabric ml."""
    secret = testbed.directory / "secret"
    secret.write_text(SECRET)
    gateway.ctl("create", "fabric", "ml", "--secret-file", secret)
    gateway.ctl("create", "domain", "ml/jobs")
    return gateway


@pytest.fixture
def old_gateway():
    """The address of one that tells who it is, and has no endpoint."""
    address = f"127.0.0.1:{free_port()}"

    def identify(_request, context):
        answer = field(1, field(1, "old") + field(2, address))
        nonce = dict(context.invocation_metadata())["weft-nonce-bin"]
        context.set_trailing_metadata(
            [("weft-proof-bin", proof("callee", nonce, "IdentifyResponse", answer))]
        )
        return answer

    def resolve(_request, context):
        context.abort(grpc.StatusCode.NOT_FOUND, "no such endpoint")

    methods = {"Identify": identify, "ResolveEndpoint": resolve}
    handlers = {name: grpc.unary_unary_rpc_method_handler(each) for name, each in methods.items()}
    server = grpc.server(
        ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(SERVICE, handlers)]
    )
    server.add_insecure_port(address)
    server.start()
    yield address
    server.stop(0).wait()


def doctor(gateway, name, *arguments):
    report = gateway.ctl("doctor", *arguments, "-o", "json", check=False).stdout
    return [check for check in json.loads(report)["checks"] if check["name"] == name]


def assert_operator_is_told(gateway, address):
    await_log(gateway, STEP)
    peers = {peer["address"]: peer for peer in gateway.ctl_json("list", "peers")}
    assert (peers[address]["state"], STEP in peers[address]["problem"]) == ("down", True)
    findings = {check["subject"]: check for check in doctor(gateway, "releases")}
    assert (findings[address]["result"], STEP in findings[address]["fix"]) == ("warning", True)
    assert gateway.metrics().value("weft_refusals_total", check="peer", cause="version") > 0


def test_the_changelog_has_the_step():
    assert "### Upgrade steps" in (ROOT / "CHANGELOG.md").read_text()


def test_an_old_library_is_refused(gateway, connect):
    assert not doctor(gateway, "releases")

    refusal = connect(gateway, domain=None).hello(versions=(1, 1))

    assert (refusal.code, STEP in refusal.text) == (Code.PROTOCOL_ERROR, True)
    await_log(gateway, STEP)
    (finding,) = doctor(gateway, "releases")
    assert "attach version 1" in finding["detail"]
    assert STEP in finding["fix"]


def test_an_old_program_is_not_taken_back_after_an_upgrade(gateway, connect):
    program = connect(gateway)
    program.open("kept")
    gateway.restart()

    refusal = connect(gateway, domain=None).hello(ticket=program.ticket, versions=(1, 1))

    assert (refusal.code, STEP in refusal.text) == (Code.PROTOCOL_ERROR, True)
    program.close()
    wait_until(lambda: not gateway.ctl_json("list", "endpoints"), "its place to be freed")


def test_a_library_names_the_step_when_an_old_gateway_refuses_it(testbed):
    absent = testbed.gateway(start=False)
    absent.state_dir.mkdir()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.settimeout(TIMEOUT)
        listener.bind(str(absent.socket))
        listener.listen()
        program = testbed.exercise(absent, "hold")
        with listener.accept()[0] as connection:
            hello = connection.recv(4096)
            oldest, _newest = struct.unpack_from("<HH", hello, 6)
            assert oldest > 2
            text = string("upgrade the older of the two")
            connection.send(hello[:6] + bytes([Code.PROTOCOL_ERROR]) + text)
            assert STEP in program.expect("error")["message"]


def test_an_old_gateway_that_calls_is_refused(member):
    address = f"127.0.0.1:{free_port()}"
    connection_id, versions = b"\x19" + struct.pack("<Q", 7), b"\x20\x01\x28\x01"
    handshake = field(1, "ml") + field(2, field(1, "old") + field(2, address)) + connection_id
    handshake += versions + field(6, member.address)

    assert STEP in refusal_of(member, "Handshake", handshake)
    assert STEP in refusal_of(member, "Identify", field(1, "ml"))

    assert_operator_is_told(member, address)
    assert_operator_is_told(member, "127.0.0.1")


def test_a_call_to_an_old_gateway_fails(testbed, member, old_gateway):
    program = testbed.exercise(member, "send", domain="ml/jobs", peer=f"{old_gateway}/ml/jobs/e")

    assert STEP in program.expect("error")["message"]
    assert STEP in member.ctl("ping", old_gateway, "--fabric", "ml", check=False).stderr
    (finding,) = doctor(member, "peer", old_gateway, "--fabric", "ml")
    assert (finding["result"], STEP in finding["fix"]) == ("failed", True)
    assert_operator_is_told(member, old_gateway)


def test_records_that_an_old_gateway_saved_are_not_delivered(gateway):
    gateway.stop()
    (gateway.state_dir / "undelivered.messages").write_bytes(b"WFBO" + struct.pack("<IQ", 1, 0))

    gateway.start()

    await_log(gateway, "another release saved it")
    await_log(gateway, STEP)
