"""The limits of docs/security.md that test_admission.py does not reach."""

import contextlib
import threading

import grpc
import pytest

from support import TIMEOUT, wait_until

SERVICE = "/weft.v1.GatewayService"
MAX_CALLS = 1024
MAX_CALLS_OF_CONNECTION = 512
# Each channel gets a connection of its own.
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


@pytest.fixture
def channel_to():
    with contextlib.ExitStack() as stack:
        yield lambda gateway: stack.enter_context(grpc.insecure_channel(gateway.address, OPTIONS))


@pytest.fixture
def begin_calls():
    """begin_calls(channel, count) makes calls that stay in progress, as no request comes."""
    over = threading.Event()

    def requests():
        over.wait()
        yield from ()

    def begin_calls(channel, count):
        write = channel.stream_unary(f"{SERVICE}/WriteRegion")
        return [write.future(requests()) for _ in range(count)]

    yield begin_calls
    over.set()


def get_node(channel, timeout=TIMEOUT, **options):
    return channel.unary_unary(f"{SERVICE}/GetNode").future(b"", timeout=timeout, **options).code()


def test_calls_beyond_the_limit_are_refused_until_others_end(gateway, channel_to, begin_calls):
    calls = [call for _ in range(3) for call in begin_calls(channel_to(gateway), 350)]
    wait_until(lambda: sum(not call.done() for call in calls) <= MAX_CALLS, "refusals")
    assert {call.code() for call in calls if call.done()} == {grpc.StatusCode.RESOURCE_EXHAUSTED}
    refusal = gateway.ctl("get", "node", check=False)
    assert (refusal.returncode, "1024 calls" in refusal.stderr) == (6, True), refusal
    assert gateway.http_get("/readyz")[0] == 200
    for call in calls:
        call.cancel()
    wait_until(lambda: gateway.ctl("get", "node", check=False).returncode == 0, "room again")


def test_a_full_connection_holds_calls_back_and_delays_no_other(gateway, channel_to, begin_calls):
    full = channel_to(gateway)
    assert get_node(full) == grpc.StatusCode.OK
    calls = begin_calls(full, MAX_CALLS_OF_CONNECTION)
    assert get_node(full, timeout=1) == grpc.StatusCode.DEADLINE_EXCEEDED
    assert get_node(channel_to(gateway)) == grpc.StatusCode.OK
    calls[0].cancel()
    assert get_node(full) == grpc.StatusCode.OK


def test_long_headers_end_their_connection_and_no_other(gateway, channel_to, begin_calls):
    offender, other = channel_to(gateway), channel_to(gateway)
    (ended,), (spared,) = begin_calls(offender, 1), begin_calls(other, 1)
    assert get_node(offender) == get_node(other) == grpc.StatusCode.OK

    assert get_node(offender, metadata=[("a", "x" * 9000)]) == grpc.StatusCode.RESOURCE_EXHAUSTED

    wait_until(ended.done, "the offender's other call to end")
    assert get_node(other, metadata=[("a", "x" * 7000)]) == grpc.StatusCode.OK
    assert not spared.done()
    wait_until(lambda: get_node(offender) == grpc.StatusCode.OK, "the offender to reconnect")


def repeated_aliases():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]" for n in range(1, 12)]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: "#" * (16 << 20), "larger than the limit of 16MiB"),
        (lambda: "[" * 33 + "x" + "]" * 33, "nested more than 32 levels"),
        (lambda: "[" * 100_000, "nested more than 32 levels"),
        (repeated_aliases, "too much content"),
    ],
    ids=["size", "nesting", "endless nesting", "aliases"],
)
def test_a_manifest_beyond_a_limit_changes_nothing(testbed, gateway, make, complaint):
    path = testbed.directory / "manifest.yaml"
    path.write_text("{kind: Fabric, name: first}\n---\n" + make())
    refusal = gateway.ctl("apply", "-f", path, check=False)
    assert (refusal.returncode != 0, complaint in refusal.stderr) == (True, True), refusal.stderr
    assert gateway.ctl("list", "fabrics", "-o", "name").stdout == "default\n"


def test_users_text_never_becomes_a_series(gateway, connect):
    text = '"} 1\nweft_forged{a="\\'
    gateway.ctl("create", "domain", "default/d", "--label", 'note="} weft_forged{a="\\')
    labels = gateway.ctl_json("get", "domain", "default/d")["labels"]
    assert labels == {"note": '"} weft_forged{a="\\'}
    assert gateway.ctl("create", "domain", f"default/{text}", check=False).returncode != 0
    assert connect(gateway).try_open(text).code.name == "INVALID_ARGUMENT"
    assert "forged" not in gateway.metrics().text
