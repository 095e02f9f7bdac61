"""weftd --manifest-dir, with ConfigMaps and Secrets mounted as the kubelet does it."""

import os
import re
import shutil
import signal

import pytest

from support import ROOT, wait_until
from support.attach_client import Code
from support.managed_node import ManagedNode
from support.traffic import start_traffic
from support.volume import project

SECRET = "a secret of the fabric"
TOKEN = "a-token-of-the-domain"
FABRIC = "- {kind: Fabric, name: ml, secret_file: ../secrets/ml, peer_timeout: 90s}\n"
DOMAIN = "- {kind: Domain, name: ml/train, token_file: ../secrets/train, labels: {team: vision}}\n"
ENDPOINT = "- {kind: Endpoint, name: ml/train/rank0}\n"
REGION = "- {kind: Region, name: ml/train/weights, size: 64KiB, retain: true}\n"
WHOLE = FABRIC + DOMAIN + ENDPOINT + REGION
ALL = ["ml", "ml/train", "ml/train/rank0", "ml/train/weights"]
EXTRA = "- {kind: Domain, name: ml/extra}\n"


class Node(ManagedNode):
    def __init__(self, testbed, name="node", manifest=WHOLE, secure=False):
        secrets = {"ml": SECRET + "\n", "train": TOKEN + "\n"}
        super().__init__(testbed, manifest, secrets, name, secure)


@pytest.fixture
def node(testbed):
    return Node(testbed)


def attach(connect, node, domain="ml/train", token=TOKEN):
    client = connect(node.gateway, None)
    client.hello(domain, token=token).ok()
    return client


def test_all_is_there_once_the_gateway_is_ready(node, connect):
    attach(connect, node)
    assert node.names() == ALL
    assert node.get("fabric", "ml")["secret_set"]
    assert node.get("domain", "ml/train")["labels"] == {
        "team": "vision",
        "weft/managed-by": "manifests",
    }
    state = node.state()
    assert "error" not in state
    assert state["applied_digest"] in node.ctl("get", "node").stdout
    assert node.metric("info", digest=state["applied_digest"]) == 1
    assert node.metric("failing") == node.metric("pending_deletions") == 0
    assert node.metric("changes_total", action="create") == 4
    assert node.metric("applied_timestamp_seconds") > 0
    methods = [line["method"] for line in node.audit()]
    assert methods == ["CreateFabric", "CreateDomain", "CreateEndpoint", "CreateRegion"]
    log = node.gateway.log()
    assert log.index("applied the manifests") < log.index("info ready")


def test_the_manual_lists_the_metrics(node):
    documented = re.findall(
        r"`(weft_desired_\w+)` \|", (ROOT / "docs/reference/metrics.md").read_text()
    )
    assert set(documented) == {name for name in node.gateway.metrics().names() if "desired" in name}


def test_a_gateway_without_manifests_reports_none(gateway):
    assert "desired_state" not in gateway.ctl_json("get", "node")
    assert not any("desired_state" in name for name in gateway.metrics().names())


def test_a_restart_changes_nothing(node):
    before = node.etags(), node.state(), node.audit()
    node.gateway.restart(signal.SIGKILL)
    assert (node.etags(), node.state(), node.audit()) == before


def test_what_is_removed_returns_to_its_default(node):
    uid = node.get("fabric", "ml")["uid"]
    node.apply("[{kind: Fabric, name: ml}, {kind: Domain, name: ml/train, user_ids: [7]}]")
    node.await_names(["ml", "ml/train"])
    fabric, domain = node.get("fabric", "ml"), node.get("domain", "ml/train")
    assert (fabric["uid"], fabric["peer_timeout"], fabric["secret_set"]) == (uid, "30s", False)
    assert (domain["user_ids"], domain["token_set"]) == ([7], False)
    assert "team" not in domain["labels"]
    changes = {(line["method"], line.get("detail")) for line in node.audit()}
    assert changes >= {
        ("UpdateFabric", "peer_timeout"),
        ("UpdateFabric", "secret"),
        ("DeleteRegion", None),
    }


def test_a_changed_secret_is_followed_and_shown_nowhere(node, connect):
    running = attach(connect, node)
    before = node.state()
    new_token = "another-token-of-the-domain"
    project(node.secrets, {"ml": SECRET, "train": new_token})
    wait_until(lambda: node.state() != before, "the new token")
    attach(connect, node, token=new_token)
    assert connect(node.gateway, None).hello("ml/train", token=TOKEN).code == Code.PERMISSION_DENIED
    running.open("still-here")
    assert node.state()["applied_digest"] == before["applied_digest"]
    assert node.audit()[-1]["detail"] == "token"

    node.declare(f"- {{kind: Fabric, name: ml, secret:{TOKEN}}}")
    node.await_error('"secret:"')
    shown = node.gateway.log() + node.audit_log.read_text() + node.gateway.metrics().text
    shown += node.ctl("describe", "node").stdout
    assert not any(secret in shown for secret in (SECRET, TOKEN, new_token))
    assert (node.gateway.state_dir / "applied.yaml").stat().st_mode & 0o077 == 0


def test_gateways_with_the_same_manifests_form_a_fabric(testbed, node):
    other = Node(testbed, "other", REGION + ENDPOINT + "# Reordered.\n" + DOMAIN + FABRIC)
    assert other.state()["applied_digest"] == node.state()["applied_digest"]
    node.ctl("ping", other.gateway.address, "--fabric", "ml", "--count", 1)
    other.apply(WHOLE.replace("90s", "91s"))
    assert other.state()["applied_digest"] != node.state()["applied_digest"]


def test_what_changed_while_no_manifests_were_followed_is_put_right(node, connect):
    flags, node.gateway.flags = node.gateway.flags, []
    node.gateway.restart()
    node.ctl("update", "fabric", "ml", "--peer-timeout", "5s", "-l", "stray=1")
    node.ctl("label", "domain", "ml/train", "weft/managed-by-")
    node.ctl("update", "domain", "ml/train", "--attach-token-file", "-", input="x" * 16)
    node.ctl("delete", "endpoint", "ml/train/rank0")
    node.gateway.flags = flags
    node.gateway.restart()
    attach(connect, node)
    assert node.names() == ALL
    fabric = node.get("fabric", "ml")
    assert (fabric["peer_timeout"], list(fabric["labels"])) == ("90s", ["weft/managed-by"])
    assert "weft/managed-by" in node.get("domain", "ml/train")["labels"]


def test_what_the_api_made_is_left_alone(node):
    node.ctl("create", "domain", "ml/extra", "-l", "weft/managed-by=manifests")
    before = node.etags()
    node.declare(WHOLE + EXTRA)
    node.await_error("weft.yaml:5: domain ml/extra: it exists, and was not made from the manifests")
    assert node.etags() == before

    node.declare("- {kind: Endpoint, name: ml/extra/guest}")
    node.await_error("fabric ml still holds")
    assert node.etags().keys() == {"ml", "ml/extra", "ml/extra/guest"}
    assert node.etags()["ml/extra"] == before["ml/extra"]


def test_a_name_that_a_tenant_took_holds_up_nothing_else(node):
    node.ctl("create", "domain", "ml/extra")
    node.declare(WHOLE + EXTRA + "- {kind: Fabric, name: other}")
    node.await_names([*ALL, "ml/extra", "other"])
    node.await_error("domain ml/extra: it exists")
    node.ctl("delete", "domain", "ml/extra")
    node.await_no_error()
    assert "weft/managed-by" in node.get("domain", "ml/extra")["labels"]


def test_a_removed_domain_serves_its_programs_until_they_end(node, connect):
    node.apply(WHOLE + EXTRA)
    client = attach(connect, node)
    node.apply("[]")
    node.await_error("domain ml/train has a program attached")
    assert node.names() == ALL
    assert (node.metric("pending_deletions"), node.metric("failing")) == (4, 0)
    client.open_region("weights").ok()

    # Its place is kept across a restart, and so is its domain.
    node.gateway.restart()
    assert node.names() == ALL
    client.close()
    node.await_names([])
    node.await_no_error()


def start_job(testbed, seed):
    """Two nodes, and verified round trips between them."""
    nodes = [Node(testbed, name, WHOLE + EXTRA) for name in ("near", "far")]
    gateways = [node.gateway for node in nodes]
    domains = ("ml/extra", "ml/extra")
    traffic = start_traffic(testbed, "ping-pong", *gateways, seed, domains=domains, max_gap_us=2000)
    traffic.active.expect_progress()
    return nodes, traffic


def test_a_job_outlasts_changed_bad_and_emptied_manifests(testbed, seed):
    nodes, traffic = start_job(testbed, seed)
    for node in nodes:
        node.apply(WHOLE.replace("90s", "80s") + EXTRA)
    project(nodes[0].secrets, {})
    nodes[0].await_error("secret_file")
    for node in nodes:
        node.apply("[]")
    traffic.active.expect_progress()
    traffic.stop()
    for node in nodes:
        node.await_names([])


def test_a_new_secret_shuts_out_the_old_one_at_once(testbed, seed):
    (near, far), traffic = start_job(testbed, seed)
    secrets = {"ml": "the next secret", "train": TOKEN}
    ping = ("ping", far.gateway.address, "--fabric", "ml", "--count", 1)
    # This leaves a receive waiting. One that began after the change would fail for another reason.
    traffic.passive.send_signal(signal.SIGSTOP)
    near.ctl(*ping)
    project(near.secrets, secrets)
    assert "rekeyed" in traffic.active.expect("error")["message"]
    assert near.ctl(*ping, check=False).returncode != 0
    project(far.secrets, secrets)
    wait_until(lambda: near.ctl(*ping, check=False).returncode == 0, "both to have the new secret")


def test_a_removed_region_waits_for_those_who_may_have_it_open(node, connect):
    private = "- {kind: Region, name: ml/train/private, size: 4KiB, fabric_access: none}\n"
    node.apply(WHOLE + EXTRA + private)
    neighbour = attach(connect, node, "ml/extra", token="")
    node.apply(FABRIC + DOMAIN + EXTRA)
    node.await_error("region ml/train/weights may be open in a program of domain ml/extra")
    assert node.names() == ["ml", "ml/extra", "ml/train", "ml/train/weights"]
    neighbour.close()
    node.await_names(["ml", "ml/extra", "ml/train"])


def test_bad_manifests_change_nothing(node):
    # Each would also change the fabric, make a domain and delete the endpoint.
    base = FABRIC.replace("90s", "45s") + DOMAIN + REGION + EXTRA
    cases = {
        "weft.yaml:5: unknown key": {"weft.yaml": base + "- {kind: Domain, name: ml/a, tokn: x}"},
        "z.json:1:": {"weft.yaml": base, "z.json": '{"name": "ml/a", "kind": ]}'},
        "ml/extra is also declared at": {"weft.yaml": base, "z.yml": EXTRA},
        "weft.yaml:1: the manifest is empty": {"weft.yaml": ""},
        "token_file: cannot read": {"weft.yaml": base.replace("secrets/train", "secrets/none")},
        "takes the path of a file": {"weft.yaml": base.replace("../secrets/ml", "null")},
        "size_bytes is immutable": {"weft.yaml": base.replace("64KiB", "128KiB")},
        "has left the manifests": {"weft.yaml": DOMAIN + EXTRA},
        "transport_policy": {"weft.yaml": base.replace("45s", "45s, transport_policy: x")},
        "has no .yaml": {"weft.txt": base},
    }
    before = node.etags(), node.audit(), node.state()["applied_digest"]
    for error, files in cases.items():
        project(node.manifests, files)
        node.await_error(error)
        assert node.metric("failing") == 1
        assert error in node.gateway.log()
    shutil.rmtree(node.manifests)
    node.await_error("No such file or directory")
    assert (node.etags(), node.audit(), node.state()["applied_digest"]) == before

    node.declare(WHOLE)
    node.await_no_error()
    assert node.metric("failing") == 0


def test_a_step_that_fails_undoes_the_others(node):
    limited = "- {kind: Domain, name: ml/small, quota: {max_endpoints: 1}}\n"
    endpoints = "- {kind: Endpoint, name: ml/small/a}\n- {kind: Endpoint, name: ml/small/b}\n"
    node.declare(FABRIC.replace("90s", "45s") + DOMAIN + limited + endpoints)
    node.await_error("Earlier changes were undone")
    node.await_names(ALL)
    wait_until(lambda: node.get("fabric", "ml")["peer_timeout"] == "90s", "the former timeout")
    assert "RESOURCE_EXHAUSTED" in {line["code"] for line in node.audit()}


def test_the_last_good_state_outlives_a_restart(node, connect):
    digest = node.state()["applied_digest"]
    project(node.secrets, {})
    node.declare(FABRIC + DOMAIN)
    node.gateway.restart(signal.SIGKILL)
    assert "secret_file: cannot read" in node.state()["error"]
    assert (node.names(), node.state()["applied_digest"]) == (ALL, digest)
    attach(connect, node)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda text: text.partition("- kind: Region")[0], "is damaged"),
        (lambda text: text.replace("version: 1", "version: 2"), "has a format that this gateway"),
    ],
    ids=["damaged", "newer"],
)
def test_an_unusable_record_of_the_last_good_state_deletes_nothing(node, spoil, complaint):
    node.gateway.stop()
    record = node.gateway.state_dir / "applied.yaml"
    spoilt = spoil(record.read_text())
    record.write_text(spoilt)
    node.declare("")
    node.gateway.start()
    assert f"applied.yaml {complaint}" in node.gateway.log()
    assert (node.names(), record.read_text()) == (ALL, spoilt)
    node.declare(FABRIC)
    node.await_names(["ml"])


def test_only_whole_versions_are_read(node):
    """The fabric moves between files, so a mix of versions has it twice or not at all."""
    rest = DOMAIN + ENDPOINT + REGION
    audit = node.audit()
    versions = ({"a.yaml": FABRIC, "b.yaml": rest}, {"a.yaml": rest, "c.yaml": FABRIC})

    # The kubelet mends the links beside ..data only after the swap.
    (node.manifests / "stale.yaml").symlink_to("..data/stale.yaml")
    node.gateway.restart()
    node.gateway.stop()
    node.gateway.launch()
    while "info ready" not in node.gateway.log().rpartition("stopped")[2]:
        assert node.gateway.running
        for files in versions:
            project(node.manifests, files)
    node.await_no_error()
    errors = [line for line in node.gateway.log().splitlines() if "cannot apply" in line]
    assert all("change faster than they can be read" in line for line in errors)
    assert node.audit() == audit


def test_a_plain_directory_will_do(testbed):
    directory = testbed.directory / "plain"
    gateway = testbed.gateway("--manifest-dir", directory)

    def state():
        return gateway.ctl_json("get", "node")["desired_state"]

    assert "applied_digest" not in state()
    directory.mkdir()
    for ignored in (".ml.yaml", "ml.yaml~", "README"):
        (directory / ignored).write_text("not: [a manifest")
    (directory / "ml.yaml").write_text("kind: Fabric\nname: ml\nsecret_file: pipe\n")
    os.mkfifo(directory / "pipe")
    wait_until(lambda: "not a regular file" in state()["error"], "the pipe to be refused")
    (directory / "ml.yaml").write_text("kind: Fabric\nname: ml\n")
    wait_until(lambda: "error" not in state(), "the manifest to be applied")
    gateway.ctl("get", "fabric", "ml")


def test_an_owner_does_not_learn_of_other_fabrics(testbed):
    node = Node(testbed, manifest=WHOLE + "- {kind: Domain, name: hidden/d}", secure=True)
    assert "hidden" in node.state()["error"]
    seen = node.gateway.ctl_json("--context", "owner-ml", "get", "node")["desired_state"]
    assert "hidden" not in str(seen)


def test_weftctl_applies_the_same_files(node, gateway, connect):
    gateway.ctl("apply", "-f", node.manifests / "weft.yaml")
    connect(gateway, None).hello("ml/train", token=TOKEN).ok()
    gateway.ctl("ping", node.gateway.address, "--fabric", "ml", "--count", 1)
    both = "{kind: Fabric, name: f, secret: a, secret_file: b}"
    result = gateway.ctl("apply", "-f", "-", input=both, check=False)
    assert (result.returncode, "given twice" in result.stderr) == (2, True)
