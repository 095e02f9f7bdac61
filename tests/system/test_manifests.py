"""weftctl apply, against real gateways."""

import json
import re

import pytest
import yaml

from support import BIN_DIR, LOCAL, ROOT

KINDS = ("fabrics", "domains", "endpoints", "regions")

# Children come first, to show that the order does not matter.
MANIFEST = """\
kind: Region
name: ml/train/weights
size: 1MiB
retain: true
fabric_access: read
---
kind: Endpoint
name: ml/train/rank0
capabilities: [tagged, messages]
---
kind: Domain
name: ml/train
quota:
  max_registered: 1GiB
labels:
  team: vision
  version: 1.10
---
kind: Fabric
name: ml
secret: open sesame
peer_timeout: 1m30s
"""


def apply(gateway, manifest, *flags):
    """Returns what happened to each resource, parents first."""
    output = gateway.ctl("apply", "-f", "-", "-o", "json", *flags, input=manifest).stdout
    return [step["result"] for step in json.loads(output)]


def everything(gateway, without=()):
    resources = [each for kind in KINDS for each in gateway.ctl_json("list", kind)]
    return [{key: each[key] for key in each if key not in without} for each in resources]


def settings(gateway):
    return everything(gateway, without=("uid", "etag", "create_time", "update_time", "secret_set"))


def refused(gateway, manifest, code, *flags):
    result = gateway.ctl("apply", "-f", "-", *flags, input=manifest, check=False)
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    return result.stderr


def test_apply_creates_once(gateway):
    assert apply(gateway, MANIFEST) == ["created"] * 4
    domain = gateway.ctl_json("get", "domain", "ml/train")
    assert domain["labels"] == {"team": "vision", "version": "1.10"}
    assert domain["quota"]["max_registered_bytes"] == 1 << 30
    assert gateway.ctl_json("get", "fabric", "ml")["peer_timeout"] == "90s"
    before = everything(gateway)
    assert apply(gateway, MANIFEST) == ["unchanged"] * 4
    assert everything(gateway) == before


def test_dry_run_shows_what_apply_then_does(gateway):
    before = everything(gateway)
    plan = gateway.ctl("apply", "--dry-run", "-f", "-", input=MANIFEST).stdout
    assert "region ml/train/weights created (dry run)\n  + fabric_access: read\n" in plan
    assert "sesame" not in plan
    assert everything(gateway) == before

    apply(gateway, MANIFEST)
    before = everything(gateway)
    edited = MANIFEST.replace("  team: vision\n", "").replace("fabric_access: read\n", "")
    edited = edited.replace("1GiB", "2Gi").replace("sesame", "barley")
    plan = gateway.ctl("apply", "-f", "-", "--dry-run", input=edited).stdout
    assert everything(gateway) == before
    assert plan.replace(" (dry run)", "") == gateway.ctl("apply", "-f", "-", input=edited).stdout
    assert plan.splitlines() == [
        "fabric ml updated (dry run)",
        "  + secret: (hidden)",
        "domain ml/train updated (dry run)",
        "  - labels.team: vision",
        "  - quota.max_registered_bytes: 1GiB",
        "  + quota.max_registered_bytes: 2GiB",
        "region ml/train/weights updated (dry run)",
        "  - fabric_access: read",
        "  + fabric_access: read-write",
        "endpoint ml/train/rank0 unchanged (dry run)",
    ]
    assert apply(gateway, edited) == ["unchanged"] * 4


def test_how_a_manifest_was_saved_makes_no_difference(testbed, gateway):
    apply(gateway, MANIFEST)
    as_list = list(yaml.load_all(MANIFEST, yaml.BaseLoader))
    commented = "# top\n---\n" + MANIFEST.replace("\n", "  # note\n\n") + "---\n# end"
    path = testbed.directory / "manifest"
    for content in (
        MANIFEST.encode("utf-8-sig"),
        MANIFEST.replace("\n", "\r\n").encode(),
        commented.replace("\n", "\r\n").encode("utf-8-sig"),
        MANIFEST.replace("\n", "\r\n").encode("utf-16"),
        MANIFEST.rstrip().encode(),
        json.dumps(as_list).encode(),
        json.dumps(as_list, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
        *(MANIFEST.replace("1GiB", size).encode() for size in ("1Gi", "1 gib", "'1024 MiB'")),
        MANIFEST.replace("size: 1MiB", "size_bytes: 1048576").encode(),
    ):
        path.write_bytes(content)
        results = [step["result"] for step in gateway.ctl_json("apply", "-f", path)]
        assert results == ["unchanged"] * 4, content


@pytest.mark.parametrize("output", ["yaml", "json"])
def test_what_get_and_list_print_can_be_applied(testbed, gateway, remote, output):
    apply(gateway, MANIFEST)
    gateway.ctl("label", "fabric", "ml", "a=no", "b=007", "c=", 'd=é: "#\n', "null=null")
    for kind in KINDS:
        listing = gateway.ctl("list", kind, "-o", output).stdout
        assert set(apply(gateway, listing)) == {"unchanged"}
        apply(remote, listing)
    assert settings(remote) == settings(gateway)
    assert apply(gateway, gateway.ctl("get", "fabric", "ml", "-o", output).stdout) == ["unchanged"]
    assert gateway.ctl_json("get", "fabric", "ml")["secret_set"]

    testbed.exercise(gateway, "hold", name="e").expect("ready")
    listing = gateway.ctl("list", "endpoints", "default", "-o", output).stdout
    assert apply(remote, listing) == ["skipped"]
    assert "a running program" in refused(gateway, "{kind: Endpoint, name: default/default/e}", 4)


def test_a_mistake_anywhere_is_placed_and_changes_nothing(gateway):
    before = everything(gateway)
    for old, new, code, message in (
        ("retain:", "retian:", 2, '<stdin>:4: unknown key "retian": did you mean "retain"?'),
        ("max_registered", "colour", 2, ':14: unknown key "colour": use one of max_endpoints'),
        ("1MiB", "1 MiBs", 2, ':3: size: "1 MiBs" is not a size'),
        ("1MiB", "0", 2, ":1: region ml/train/weights: size_bytes"),
        ("rank0", "rank 0", 2, ":8: invalid endpoint name"),
        ("team:", "my team:", 2, ':11: domain ml/train: labels: "my team"'),
        ("read\n---", "read", 2, ':6: duplicate key "kind"'),
        ("  team", "\tteam", 2, ":16: "),
        ("kind: Region", "```yaml\nkind: Region", 2, ":1: this is a Markdown code fence"),
        ("size: ", "size:\u00a0", 2, ":3: this line has a no-break space"),
        ("open sesame", "\u201copen sesame\u201d", 2, ":21: this line has a curly quote"),
        ("open sesame", '"open sesame', 2, "a quote above this line is never closed"),
        ("train/rank0", "test/rank0", 3, ":7: endpoint ml/test/rank0: "),
    ):
        for flags in ((), ("--dry-run",)):
            assert message in refused(gateway, MANIFEST.replace(old, new), code, *flags)
    assert "empty" in refused(gateway, "# nothing\n", 2)
    assert everything(gateway) == before


def test_quantities_mean_what_was_meant(gateway):
    manifest = "{kind: Fabric, name: f, restart_grace: 120mins, quota: {max_bytes_per_second: %s}}"
    gateway.ctl("apply", "-f", "-", input=manifest % "8Gbit/s")
    fabric = gateway.ctl_json("get", "fabric", "f")
    assert (fabric["restart_grace"], fabric["quota"]["max_bytes_per_second"]) == ("7200s", 10**9)
    for result in (
        gateway.ctl("apply", "-f", "-", input=manifest % "25Gb", check=False),
        gateway.ctl("update", "fabric", "f", "--max-rate", "25G", check=False),
        LOCAL.run(BIN_DIR / "weftd", "--check", "--dev", "--link-rate", "25Gb", check=False),
    ):
        assert (result.returncode, "25Gbit/s or 25GB/s?" in result.stderr) == (2, True)


def test_an_immutable_field_is_named_before_anything_changes(gateway):
    apply(gateway, MANIFEST)
    before = everything(gateway)
    edited = MANIFEST.replace("vision", "speech")
    error = refused(gateway, edited.replace("1MiB", "2MiB"), 4)
    assert "size_bytes is immutable, and is 1MiB where the manifest has 2MiB" in error
    assert "retain is immutable" in refused(gateway, edited.replace("retain: true\n", ""), 4)
    assert everything(gateway) == before


def test_a_failure_part_way_is_undone(testbed):
    gateway = testbed.gateway("--region-budget", "8MiB")
    apply(gateway, MANIFEST)
    before = settings(gateway)
    # Each region fits alone, so only making them both shows the problem.
    edited = MANIFEST.replace("team: vision", "owner: me").replace("sesame", "barley") + (
        "---\n"
        "- {kind: Domain, name: ml/test}\n"
        "- {kind: Region, name: ml/test/a, size: 5MiB, retain: true}\n"
        "- {kind: Region, name: ml/test/b, size: 5MiB}\n"
    )
    assert re.search(r":26: region ml/test/b: .*were undone", refused(gateway, edited, 6))
    assert settings(gateway) == before
    assert apply(gateway, MANIFEST) == ["unchanged"] * 4


def test_one_manifest_can_raise_a_quota_and_use_it(gateway):
    apply(gateway, MANIFEST.replace("1GiB", "1MiB"))
    grown = MANIFEST + "---\n{kind: Region, name: ml/train/more, size: 1MiB}"
    assert apply(gateway, grown) == ["unchanged", "updated", "unchanged", "unchanged", "created"]


def test_the_manifest_in_the_docs_applies(gateway):
    section = (ROOT / "docs/operating.md").read_text().split("\n## Provision resources")[1]
    manifest = re.search(r"(?s)```yaml\n(.*?)```", section)[1]
    assert apply(gateway, manifest) == ["created"] * 4
