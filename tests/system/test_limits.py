"""The limits of docs/security.md that test_admission.py does not reach."""

import asyncio
import contextlib

import grpc
import pytest

from support import TIMEOUT, wait_until

SERVICE = "/weft.v1.GatewayService"
MAX_CALLS = 1024
MAX_CALLS_OF_CONNECTION = 512
# Each channel gets a connection of its own.
OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]


def channel_to(gateway):
    return grpc.aio.insecure_channel(gateway.address, OPTIONS)


async def begin_calls(channel, count):
    """Calls that stay in progress, since their requests never come."""
    calls = [channel.stream_unary(f"{SERVICE}/WriteRegion")() for _ in range(count)]
    await asyncio.gather(*(call.wait_for_connection() for call in calls), return_exceptions=True)
    return calls


async def get_node(channel, timeout=TIMEOUT, **options):
    return await channel.unary_unary(f"{SERVICE}/GetNode")(b"", timeout=timeout, **options).code()


def test_calls_beyond_the_limit_are_refused_until_others_end(gateway):
    async def run():
        async with contextlib.AsyncExitStack() as stack:
            calls = []
            for _ in range(3):
                calls += await begin_calls(
                    await stack.enter_async_context(channel_to(gateway)), 350
                )
            ends = asyncio.as_completed([call.code() for call in calls], timeout=TIMEOUT)
            for _ in range(len(calls) - MAX_CALLS):
                assert await next(ends) == grpc.StatusCode.RESOURCE_EXHAUSTED
            refusal = gateway.ctl("get", "node", check=False)
            assert (refusal.returncode, "1024 calls" in refusal.stderr) == (6, True), refusal
            assert gateway.http_get("/readyz")[0] == 200
        await asyncio.gather(*ends, return_exceptions=True)

    asyncio.run(run())
    wait_until(lambda: gateway.ctl("get", "node", check=False).returncode == 0, "room again")


def test_a_full_connection_holds_calls_back_and_delays_no_other(gateway):
    async def run():
        async with channel_to(gateway) as full, channel_to(gateway) as other:
            assert await get_node(full) == grpc.StatusCode.OK
            calls = await begin_calls(full, MAX_CALLS_OF_CONNECTION)
            assert await get_node(full, timeout=1) == grpc.StatusCode.DEADLINE_EXCEEDED
            assert await get_node(other) == grpc.StatusCode.OK
            calls[0].cancel()
            assert await get_node(full) == grpc.StatusCode.OK

    asyncio.run(run())


def test_long_headers_fail_their_call_alone(gateway):
    async def run():
        async with channel_to(gateway) as channel:
            return [await get_node(channel, metadata=[("a", "x" * n)]) for n in (9000, 7000)]

    assert asyncio.run(run()) == [grpc.StatusCode.RESOURCE_EXHAUSTED, grpc.StatusCode.OK]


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
