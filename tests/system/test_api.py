"""The gRPC API, through grpcurl and reflection alone: no proto file is given."""

import base64
import json
import random
import signal
from pathlib import Path

import pytest

from support import LOCAL, wait_until

SERVICE = "weft.v1.GatewayService"
DOMAIN = "fabrics/default/domains/default"
REGION = f"{DOMAIN}/regions/r"


def decode_stream(text):
    """The whole JSON messages at the start of `text`."""
    messages = []
    while text := text.lstrip():
        try:
            message, end = json.JSONDecoder().raw_decode(text)
        except json.JSONDecodeError:
            break
        messages.append(message)
        text = text[end:]
    return messages


class Api:
    def __init__(self, grpcurl, gateway):
        self.grpcurl = grpcurl
        self.gateway = gateway

    def command(self, method, data="@"):
        target = method if "/" in method else f"{SERVICE}/{method}"
        return [self.grpcurl, "-plaintext", "-d", data, self.gateway.address, target]

    def stream(self, method, *requests, check=True):
        text = "".join(map(json.dumps, requests))
        return self.gateway.host.run(*self.command(method), input=text, check=check)

    def __call__(self, method, **request):
        return json.loads(self.stream(method, request).stdout)

    def refusal(self, method, *requests):
        result = self.stream(method, *requests, check=False)
        assert result.returncode != 0, result.stdout
        return result.stderr

    def put(self, content):
        create = {"parent": DOMAIN, "region_id": "r", "region": {"retain": True}}
        pieces = [data(content[at : at + 700_000]) for at in range(0, len(content), 700_000)]
        self.stream("WriteRegion", {"create": create}, *pieces, {"finish": True})

    def cat(self, name=REGION, **options):
        messages = decode_stream(self.stream("ReadRegion", {"name": name, **options}).stdout)
        return b"".join(base64.b64decode(message.get("data", "")) for message in messages)

    def ended(self, transfer):
        def find():
            current = self("GetTransfer", name=transfer["name"])
            return current if current["state"] != "STATE_RUNNING" else None

        return wait_until(find, "the transfer to end")


def data(content):
    return {"data": base64.b64encode(content).decode()}


@pytest.fixture
def connect(tool):
    return lambda gateway: Api(tool("grpcurl"), gateway)


@pytest.fixture
def api(connect, gateway):
    return connect(gateway)


def test_health_and_reflection(api, gateway):
    services = LOCAL.run(api.grpcurl, "-plaintext", gateway.address, "list").stdout.split()
    assert SERVICE in services
    for service in ("", SERVICE):
        assert api("grpc.health.v1.Health/Check", service=service) == {"status": "SERVING"}


def test_resources_are_created_once_and_survive_a_kill(api, gateway):
    request = {"fabric_id": "f", "fabric": {"secret": "hush"}, "request_id": "once"}
    fabric = api("CreateFabric", **request)
    assert fabric["secret_set"] and "hush" not in json.dumps(fabric)
    assert fabric["peer_timeout"] == "30s"
    api("CreateDomain", parent="fabrics/f", domain_id="d")
    node = api("GetNode")
    assert node["advertised_address"] == gateway.address
    assert [link["transport"] for link in node["links"]] == ["udp"]

    gateway.restart(signal.SIGKILL)
    assert api("GetNode")["id"] == node["id"]
    assert api("CreateFabric", **request) == fabric
    assert "AlreadyExists" in api.refusal("CreateFabric", {"fabric_id": "f"})
    first = api("ListDomains", parent="fabrics/-", page_size=1)
    second = api("ListDomains", parent="fabrics/-", page_token=first["next_page_token"])
    names = [domain["name"] for domain in first["domains"] + second["domains"]]
    assert names == [DOMAIN, "fabrics/f/domains/d"]
    assert "hush" not in gateway.log()


def test_refusals_have_canonical_codes_and_name_the_field(api):
    stale = {"domain": {"name": DOMAIN, "etag": "stale"}}
    huge = {"parent": DOMAIN, "region_id": "r", "region": {"size_bytes": 2**45}}
    for method, request, code, words in [
        ("CreateFabric", {"fabric_id": "a b"}, "InvalidArgument", "fabric_id:"),
        ("GetRegion", {"name": "r"}, "InvalidArgument", "fabrics/F/domains/D/regions/R"),
        ("GetRegion", {"name": REGION}, "NotFound", "default/default/r"),
        ("UpdateDomain", stale, "Aborted", "etag:"),
        ("DeleteFabric", {"name": "fabrics/default"}, "FailedPrecondition", "force"),
        ("CreateRegion", huge, "ResourceExhausted", "--region-budget"),
        ("WriteRegion", data(b"x"), "InvalidArgument", "target:"),
        ("Ping", {"address": "nonsense"}, "InvalidArgument", "address:"),
    ]:
        refusal = api.refusal(method, request)
        assert f"Code: {code}" in refusal and words in refusal


def test_watch_follows_a_program_and_does_not_hold_up_a_stop(api, testbed, gateway):
    pattern = json.dumps({"name": "fabrics/-/domains/-/endpoints/-"})
    watcher = testbed.spawn(api.command("WatchEndpoints", pattern))

    def expect(*types):
        def seen():
            return [change["type"] for change in decode_stream(watcher.log())]

        wait_until(lambda: seen() == [f"CHANGE_TYPE_{each}" for each in types], f"{types}")

    expect("SYNCED")
    program = testbed.exercise(gateway, "hold", name="e")
    expect("SYNCED", "CREATED")
    stats = api("ListEndpointStats", parent=DOMAIN)["endpoint_stats"]
    assert [each["name"] for each in stats] == [f"{DOMAIN}/endpoints/e"]
    assert "FailedPrecondition" in api.refusal("DeleteDomain", {"name": DOMAIN})
    program.kill()
    expect("SYNCED", "CREATED", "DELETED")

    assert gateway.stop() == 0
    watcher.wait()
    assert "the gateway is stopping" in watcher.log()


def test_bytes_round_trip_and_a_broken_stream_is_never_whole(api, gateway, seed):
    create = {"create": {"parent": DOMAIN, "region_id": "r", "region": {"retain": True}}}
    assert "finish:" in api.refusal("WriteRegion", create, data(b"half"))
    assert api("ListRegions", parent=DOMAIN) == {}
    assert not list(gateway.state_dir.glob("*/weft-*-*"))

    content = random.Random(seed).randbytes(2_500_001)
    api.put(content)
    gateway.restart(signal.SIGKILL)
    assert api.cat() == content
    assert api.cat(offset=5, length=3) == content[5:8]

    api.refusal("WriteRegion", {"name": REGION, **data(b"half")})
    assert "DataLoss" in api.refusal("ReadRegion", {"name": REGION})
    assert api.cat(length=4, allow_incomplete=True) == b"half"


def test_fabrics_with_no_secret_join_between_dev_gateways(api, connect, remote):
    other = connect(remote)
    for each in (api, other):
        each("CreateFabric", fabric_id="f")
    ping = {"address": remote.address, "fabric": "fabrics/f"}
    assert api("Ping", **ping)["transport"] == "udp"
    assert [peer["address"] for peer in api("GetNode")["peers"]] == [remote.address]

    for each, secret in ((api, "one"), (other, "another")):
        each("UpdateFabric", fabric={"name": "fabrics/f", "secret": secret})
    assert "PermissionDenied" in api.refusal("Ping", ping)


def test_transfer_copies_once_and_one_that_cannot_start_leaves_nothing(api, connect, remote, seed):
    ends = {"source": "default/default/r", "destination": f"{remote.address}/default/default/r"}
    request = {"parent": DOMAIN, "transfer": ends, "request_id": "once"}
    assert "NotFound" in api.refusal("CreateTransfer", request)
    assert api("ListTransfers", parent=DOMAIN) == {}

    content = random.Random(seed).randbytes(1_000_003)
    api.put(content)
    transfer = api.ended(api("CreateTransfer", **request))
    assert transfer["state"] == "STATE_SUCCEEDED", transfer
    assert int(transfer["transferred_bytes"]) == len(content)
    assert transfer["transport"] == "udp" and len(transfer["checksum"]) == 16
    assert connect(remote).cat() == content
    assert api("CreateTransfer", **request) == transfer
    assert api("CancelTransfer", name=transfer["name"]) == transfer


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_stuck_transfer_is_cancelled_or_outlives_a_restart(connect, testbed, network, seed, number):
    here, there = (connect(testbed.gateway(host=end, ip=end.ipv4)) for end in network.pair())
    content = random.Random(seed).randbytes(300_000)
    here.put(content)
    there.gateway.host.drop("meta l4proto udp meta length > 400")
    ends = {"source": "default/default/r"}
    ends["destination"] = f"{there.gateway.address}/default/default/r"

    first = here("CreateTransfer", parent=DOMAIN, transfer=ends)
    assert there("GetRegion", name=REGION)["state"] == "STATE_FILLING"
    assert here("CancelTransfer", name=first["name"])["state"] == "STATE_CANCELLED"
    assert "incomplete" in there.refusal("ReadRegion", {"name": REGION})

    second = here("CreateTransfer", parent=DOMAIN, transfer=ends)
    here.gateway.stop(number)
    there.gateway.host.stop_dropping()
    here.gateway.start()
    assert here.ended(second)["state"] == "STATE_SUCCEEDED"
    assert there.cat() == content


def test_full_disk_refuses_changes_but_can_be_emptied(connect, testbed):
    script = 'mount -t tmpfs -o size=4m weft "$0" && exec "$@"'
    small = LOCAL.within("unshare", "--map-root-user", "--mount", "sh", "-c", script)
    small = small.within(testbed.directory)
    if small.run("true", check=False).returncode != 0:
        pytest.skip("cannot mount a tmpfs in a mount namespace")
    gateway = testbed.gateway(host=small)
    api = connect(gateway)
    api.put(bytes(1_000_000))
    filler = Path(f"/proc/{gateway.process.pid}/root{testbed.directory}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(4 << 20))

    assert "disk is full" in api.refusal("CreateFabric", {"fabric_id": "f"})
    assert "NotFound" in api.refusal("GetFabric", {"name": "fabrics/f"})
    api("DeleteRegion", name=REGION)
    api("CreateFabric", fabric_id="f")
