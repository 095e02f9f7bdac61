"""Retained bytes whose region has left the manifests."""

import json
import signal

import pytest

from support import wait_until
from support.storage import (
    Manifests,
    cat,
    listed,
    overwrite,
    put,
    region_files,
    remove_stores,
    set_aside,
)

WEIGHTS = "ml/train/weights"
BYTES = b"w" * 5000
FABRIC = "- {kind: Fabric, name: ml, secret: the secret of the first team}\n"
DOMAIN = "- {kind: Domain, name: ml/train}\n"
REGION = f"- {{kind: Region, name: {WEIGHTS}, size: 5000, retain: true}}\n"
WHOLE = FABRIC + DOMAIN + REGION


def filled(testbed, *flags, text=WHOLE):
    node = Manifests(testbed, text, *flags)
    overwrite(node.gateway, WEIGHTS, BYTES)
    return node


def drop_fabric(node):
    node.declare("[]", [])
    wait_until(lambda: listed(node.gateway, "fabrics") == ["default"], "the fabric to go")


def test_a_region_that_is_declared_again_has_its_bytes(testbed):
    node = filled(testbed)

    node.declare(FABRIC + DOMAIN, [])
    node.gateway.restart(signal.SIGKILL)
    node.declare(WHOLE, [WEIGHTS])

    assert cat(node.gateway, WEIGHTS) == BYTES
    assert set_aside(node.gateway) == {}


def test_bytes_come_back_where_there_is_no_room_for_a_second_copy(testbed):
    node = filled(testbed)
    node.declare(FABRIC + DOMAIN, [])
    node.gateway.flags += ["--region-budget", "6000"]
    node.gateway.restart()

    node.declare(WHOLE, [WEIGHTS])

    assert cat(node.gateway, WEIGHTS) == BYTES


def test_a_tenant_that_gets_its_name_back_has_all_its_bytes(testbed):
    node = filled(testbed)
    put(node.gateway, "ml/train/data", b"data", "--fabric-access", "read")

    node.declare("[]", ["ml/train/data"])
    node.declare(FABRIC.replace("first", "second") + DOMAIN, [])
    drop_fabric(node)
    node.declare(WHOLE, ["ml/train/data", WEIGHTS])

    assert (cat(node.gateway, WEIGHTS), cat(node.gateway, "ml/train/data")) == (BYTES, b"data")
    assert node.gateway.ctl_json("get", "region", "ml/train/data")["fabric_access"] == "read"


@pytest.mark.parametrize("secrets", [("secret: one", "secret: other"), ("", "")], ids=str)
def test_another_tenant_of_that_name_gets_nothing(testbed, secrets):
    first, second = (f"- {{kind: Fabric, name: ml, {secret}}}\n" for secret in secrets)
    node = filled(testbed, text=first + DOMAIN + REGION)
    put(node.gateway, "ml/train/data", b"data")

    node.declare("[]", ["ml/train/data"])
    node.declare(second + DOMAIN + REGION, [WEIGHTS])

    assert cat(node.gateway, WEIGHTS) == bytes(5000)
    assert sorted(set_aside(node.gateway)) == ["ml/train/data", WEIGHTS]
    assert node.gateway.ctl("recover", WEIGHTS, check=False).returncode == 4
    node.gateway.ctl("recover", WEIGHTS, WEIGHTS)
    assert cat(node.gateway, WEIGHTS) == BYTES


def test_a_tenant_is_known_by_its_latest_secret(testbed):
    node = filled(testbed)
    node.declare(FABRIC + DOMAIN, [])
    rotated = FABRIC.replace("first", "same")
    etag = node.gateway.ctl_json("get", "fabric", "ml")["etag"]
    node.declare(rotated + DOMAIN, [])
    wait_until(lambda: node.gateway.ctl_json("get", "fabric", "ml")["etag"] != etag, "the change")

    drop_fabric(node)
    node.declare(rotated + DOMAIN + REGION, [WEIGHTS])

    assert cat(node.gateway, WEIGHTS) == BYTES


def test_declared_regions_outlive_the_loss_of_the_stores(testbed):
    gateway = filled(testbed).gateway
    gateway.kill()
    remove_stores(gateway)

    gateway.start()

    assert cat(gateway, WEIGHTS) == BYTES


def test_the_grace_period_ends_for_undeclared_bytes_alone(testbed):
    audit = testbed.directory / "audit.jsonl"
    node = filled(testbed, "--audit-log", audit)
    gateway = node.gateway
    node.declare(FABRIC + DOMAIN, [])
    kept = set_aside(gateway)[WEIGHTS]
    assert kept["reason"] == "undeclared" and kept["expire_time"] > kept["set_aside_time"]
    assert gateway.metrics().value("weft_set_aside_files", reason="undeclared") == 1
    gateway.stop()
    unknown = gateway.state_dir / "regions" / "weft-0123456789abcdef-0123456789abcdef"
    unknown.write_bytes(bytes(8192))

    gateway.flags += ["--undeclared-grace", "300ms"]
    gateway.start()

    wait_until(lambda: "PurgeSetAside" in audit.read_text(), "the bytes to expire")
    assert region_files(gateway) == [unknown]
    assert list(set_aside(gateway)) == ["0123456789abcdef"]
    assert json.loads(audit.read_text().splitlines()[-1])["resource"].endswith("/weights")


def test_no_bytes_expire_while_their_name_is_another_tenants(testbed):
    def tenant(name, secret):
        return WHOLE.replace("ml", name).replace("first", secret)

    node = filled(testbed, text=WHOLE + tenant("web", "first"))
    overwrite(node.gateway, "web/train/weights", BYTES)
    drop_fabric(node)
    node.declare(tenant("ml", "second"), [WEIGHTS])

    node.gateway.flags += ["--undeclared-grace", "300ms"]
    node.gateway.restart()

    wait_until(lambda: "web/train/weights" not in set_aside(node.gateway), "the others to expire")
    assert list(set_aside(node.gateway)) == [WEIGHTS]
