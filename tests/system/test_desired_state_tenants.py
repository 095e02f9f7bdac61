"""Several tenants in one gateway's manifests: their faults, their access and their removal."""

import resource
import signal

import pytest

from support import BIN_DIR, LOCAL, wait_until
from support.attach_client import Code, Type
from support.managed_node import ManagedNode
from support.traffic import start_traffic
from support.volume import project

SECRETS = {
    "ml": "the secret of ml",
    "ml-jobs": "the-token-of-ml-jobs",
    "web": "the secret of web",
    "web-jobs": "the-token-of-web-jobs",
}
NEW_TOKEN = "a-token-that-is-new"
NEW_TEAM = {**SECRETS, "ml": "the secret of the new team", "ml-jobs": NEW_TOKEN}


def tenant(name):
    return (
        f"- {{kind: Fabric, name: {name}, secret_file: ../secrets/{name}}}\n"
        f"- {{kind: Domain, name: {name}/jobs, token_file: ../secrets/{name}-jobs}}\n"
        f"- {{kind: Region, name: {name}/jobs/data, size: 4KiB, retain: true}}\n"
    )


ML, WEB = tenant("ml"), tenant("web")
BOTH = {"ml.yaml": ML, "web.yaml": WEB}
ML_NAMES, WEB_NAMES = ([name, f"{name}/jobs", f"{name}/jobs/data"] for name in ("ml", "web"))
NO_ML_SECRET = {name: text for name, text in SECRETS.items() if name != "ml"}

# What is wrong with ml: the manifests, the secrets, and words of the cause.
FAULTS = {
    "missing secret": (BOTH, NO_ML_SECRET, "secret_file: cannot read"),
    "typo": ({"all.yaml": ML.replace("retain", "retian") + WEB}, SECRETS, "unknown key"),
    "bad kind": ({"all.yaml": ML.replace("Domain", "Domian") + WEB}, SECRETS, "unknown kind"),
    "unparsable": ({**BOTH, "ml.yaml": f"```yaml\n{ML}```\n"}, SECRETS, "Markdown code fence"),
    "renamed and unparsable": ({"a.yaml": ML + "- ]", "web.yaml": WEB}, SECRETS, "a.yaml:4"),
}


@pytest.fixture
def node(testbed):
    return ManagedNode(testbed, BOTH, SECRETS)


@pytest.fixture
def hello(connect):
    """hello(node, "ml") is the answer to a program of ml/jobs, which then leaves."""

    def hello(node, fabric, token=None):
        client = connect(node.gateway, None)
        reply = client.hello(f"{fabric}/jobs", token=token or SECRETS[f"{fabric}-jobs"])
        client.close()
        return reply

    return hello


def attach(connect, node, fabric="ml"):
    client = connect(node.gateway, None)
    client.hello(f"{fabric}/jobs", token=SECRETS[f"{fabric}-jobs"]).ok()
    return client


def await_refusal(hello, node, fabric="ml"):
    wait_until(lambda: hello(node, fabric).code != Code.OK, f"{fabric}'s token to be refused")


def refusal(node, *arguments, **options):
    result = node.ctl(*arguments, check=False, **options)
    assert result.returncode != 0, result.stdout
    return result.stderr


@pytest.mark.parametrize("fault", FAULTS)
def test_a_new_node_serves_all_but_the_tenant_at_fault(testbed, hello, fault):
    manifests, secrets, cause = FAULTS[fault]
    node = ManagedNode(testbed, manifests, secrets)
    hello(node, "web").ok()
    assert node.names() == WEB_NAMES

    told = hello(node, "ml").text
    assert cause in told
    assert not any(word in told for word in ("WEFT_TOKEN_FILE", "secrets/", "retian", "web"))
    assert "ml/" not in told.partition("its manifests: ")[2], "it names a resource"
    assert "WEFT_TOKEN_FILE" in hello(node, "web", NEW_TOKEN).text

    errors = node.state()["fabric_errors"]
    assert (list(errors), cause in errors["ml"]) == (["ml"], True)
    assert cause in node.ctl("get", "node").stdout
    assert [node.metric("fabric_failing", fabric=name) for name in ("ml", "web")] == [1, 0]


def test_a_fault_on_a_running_node_deletes_nothing_and_holds_up_no_other(node, hello):
    before = {name: node.etags()[name] for name in ML_NAMES}
    emptied = ({**BOTH, "ml.yaml": ""}, SECRETS, "the manifest is empty")
    for weight, (manifests, secrets, cause) in enumerate([emptied, *FAULTS.values()], start=1):
        project(node.secrets, secrets)
        changed = f"name: web, weight: {weight},"
        node.apply({name: text.replace("name: web,", changed) for name, text in manifests.items()})
        node.await_error(cause)
        assert node.get("fabric", "web")["weight"] == weight
        hello(node, "ml").ok()

    # Which file holds which tenant is remembered, so the other one can be removed.
    node.gateway.stop()
    node.declare({"a.yaml": ""})
    node.gateway.start()
    assert node.etags() == before
    hello(node, "ml").ok()

    # An empty file of another name may be the tenant's too.
    node.declare({"b.yaml": ""})
    node.await_error("b.yaml")
    assert node.etags() == before


def test_a_file_that_never_settles_holds_up_no_other(testbed, hello):
    node = ManagedNode(testbed, BOTH, SECRETS)
    busy = node.manifests / "..data/ml.yaml"
    script = 'while :; do echo "$1- {kind: Fabric, name: x$((++n))}" >"$0~"; mv "$0~" "$0"; done'
    testbed.spawn(["bash", "-c", script, busy, ML])
    wait_until(lambda: busy.read_text() != ML, "the writer")
    project(node.secrets, {**SECRETS, "web-jobs": NEW_TOKEN})
    wait_until(lambda: hello(node, "web", NEW_TOKEN).code == Code.OK, "the new token")


def test_a_gateway_that_could_apply_no_fabric_is_not_ready(testbed):
    node = ManagedNode(testbed, ML, NO_ML_SECRET, start=False)
    node.gateway.launch()
    wait_until(lambda: node.ctl("get", "node", check=False).returncode == 0, "gRPC")
    wait_until(lambda: "could be applied" in node.gateway.http_get("/readyz")[1], "the cause")
    assert node.gateway.http_get("/readyz")[0] == 503
    project(node.secrets, SECRETS)
    node.gateway.await_ready()


def test_access_is_taken_away_beside_a_tenant_at_its_quota(testbed, hello):
    full = ML.replace("name: ml/jobs,", "name: ml/jobs, quota: {max_registered: 4KiB},")
    node = ManagedNode(testbed, full + WEB, SECRETS)
    node.declare(full + WEB + "- {kind: Region, name: ml/jobs/more, size: 4KiB}")
    node.await_error("ml/jobs/more")
    project(node.secrets, {**SECRETS, "ml-jobs": NEW_TOKEN, "web-jobs": NEW_TOKEN})
    for fabric in ("web", "ml"):
        await_refusal(hello, node, fabric)
        hello(node, fabric, NEW_TOKEN).ok()


def test_access_is_taken_away_by_declarations_that_have_faults(testbed):
    users = "- {kind: Domain, name: ml/%s, user_ids: %s}\n"
    wide = ML + users % ("a", [7, 8]) + users % ("b", [7]) + users % ("c", [7]) + users % ("d", [7])
    node = ManagedNode(testbed, wide, SECRETS)
    other = ManagedNode(testbed, ML, SECRETS, name="other")
    node.declare(
        ML.replace("retain: true", "retain: true, fabric_access: read, colour: red")
        + users % ("a", "[7], wieght: 5")
        + users % ("b", [7, 8])
        + users % ("c", "[7], closed: true")
    )
    node.await_error("unknown key")
    assert node.get("region", "ml/jobs/data")["fabric_access"] == "read"
    domains = [node.get("domain", f"ml/{name}") for name in "abcd"]
    assert [each["user_ids"] for each in domains] == [[7]] * 4
    assert [each["closed"] for each in domains] == [False, False, True, True]

    ping = ("ping", node.gateway.address, "--fabric", "ml", "--count", 1)
    other.ctl(*ping)
    project(node.secrets, {**SECRETS, "ml": "another secret"})
    wait_until(lambda: other.ctl(*ping, check=False).returncode != 0, "the old secret to fail")


def test_a_token_is_replaced_while_its_manifest_cannot_be_parsed(node, hello):
    node.declare({**BOTH, "ml.yaml": "]"})
    node.await_error("ml.yaml:1")
    node.gateway.restart(signal.SIGKILL)
    project(node.secrets, {**SECRETS, "ml-jobs": NEW_TOKEN})
    await_refusal(hello, node)
    node.gateway.restart(signal.SIGKILL)
    assert hello(node, "ml").code == Code.PERMISSION_DENIED
    hello(node, "ml", NEW_TOKEN).ok()


def test_access_is_taken_away_though_nothing_can_be_stored(node, hello):
    pid = node.gateway.process.pid
    limits = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    resource.prlimit(pid, resource.RLIMIT_FSIZE, (0, limits[1]))
    project(node.secrets, {**SECRETS, "ml-jobs": NEW_TOKEN})
    node.declare({"ml.yaml": ML})
    for fabric in ("ml", "web"):
        wait_until(lambda f=fabric: hello(node, f).code == Code.PERMISSION_DENIED, "a refusal")
    node.await_error("applied.yaml")

    resource.prlimit(pid, resource.RLIMIT_FSIZE, limits)
    node.gateway.restart(signal.SIGKILL)
    node.await_no_error()
    assert node.names() == ML_NAMES
    assert hello(node, "ml").code == Code.PERMISSION_DENIED


def remove_ml(node):
    node.ctl("put", "-", "ml/jobs/model", input="of the old team")
    node.declare({"web.yaml": WEB})
    node.await_error("waiting to delete")


def test_removal_ends_admission_for_programs_and_peers(testbed, node, hello):
    peer = ManagedNode(testbed, BOTH, SECRETS, name="peer")
    pull = ("copy", f"{node.gateway.address}/ml/jobs/model", "ml/jobs/stolen")
    peer.ctl("ping", node.gateway.address, "--fabric", "ml", "--count", 1)
    remove_ml(node)
    assert "was removed" in hello(node, "ml").text
    assert "was removed" in refusal(peer, *pull)

    node.gateway.stop()
    node.declare({"web.yaml": "]"})
    node.gateway.start()
    assert "was removed" in hello(node, "ml").text

    # The same secret makes it the same tenant.
    node.declare(BOTH)
    node.await_no_error()
    hello(node, "ml").ok()
    assert node.ctl("cat", "ml/jobs/model").stdout == "of the old team"


def test_removal_ends_the_owners_use(testbed):
    node = ManagedNode(testbed, BOTH, SECRETS, secure=True)
    remove_ml(node)
    assert "was removed" in refusal(node, "--context", "owner-ml", "cat", "ml/jobs/model")
    assert node.ctl("cat", "ml/jobs/model").stdout == "of the old team"


def assert_ml_is_new(node, hello):
    node.await_names(ML_NAMES + WEB_NAMES)
    hello(node, "ml", NEW_TOKEN).ok()
    assert hello(node, "ml").code == Code.PERMISSION_DENIED
    assert "does not exist" in refusal(node, "cat", "ml/jobs/model")


def test_a_new_tenant_gets_nothing_of_one_that_lingers(node, connect, hello):
    old = attach(connect, node)
    remove_ml(node)

    # Its token comes before its secret, and opens nothing meanwhile.
    project(node.secrets, {**NO_ML_SECRET, "ml-jobs": NEW_TOKEN})
    node.declare(BOTH)
    node.await_error("secret_file")
    assert "secret_file" in hello(node, "ml", NEW_TOKEN).text

    project(node.secrets, NEW_TEAM)
    assert_ml_is_new(node, hello)
    assert old.receive() is None


def test_a_new_tenant_gets_nothing_of_one_that_left_while_the_gateway_was_down(node, hello):
    node.ctl("put", "-", "ml/jobs/model", input="of the old team")
    node.gateway.stop()
    project(node.secrets, NEW_TEAM)
    node.gateway.start()
    assert_ml_is_new(node, hello)


def test_a_secret_or_a_token_that_changed_while_the_gateway_was_down_is_the_same_tenants(node):
    node.ctl("put", "-", "ml/jobs/model", input="kept")
    for secrets in ({**SECRETS, "ml": NEW_TEAM["ml"]}, NEW_TEAM):
        node.gateway.stop()
        project(node.secrets, secrets)
        node.gateway.start()
        assert node.ctl("cat", "ml/jobs/model").stdout == "kept"


def test_calls_cannot_change_what_the_manifests_manage(node, connect):
    before = node.etags()
    for call in (
        ("update", "domain", "ml/jobs", "--attach-token-file", "-"),
        ("update", "fabric", "ml", "--weight", 5, "--dry-run"),
        ("label", "region", "ml/jobs/data", "a=b"),
        ("delete", "region", "ml/jobs/data"),
        ("delete", "fabric", "ml", "--force"),
    ):
        assert "managed by the gateway's manifests" in refusal(node, *call, input=NEW_TOKEN)
    assert node.etags() == before
    assert node.get("domain", "ml/jobs")["managed_by"] == "manifests"

    node.declare({**BOTH, "dev.yaml": "{kind: Domain, name: default/declared}"})
    wait_until(lambda: "declared" in node.ctl("list", "domains").stdout, "the domain")
    assert "holds domain default/declared" in refusal(
        node, "delete", "fabric", "default", "--force"
    )

    program = attach(connect, node)
    node.declare({"web.yaml": WEB})
    node.await_error("has a program attached")
    node.ctl("delete", "fabric", "ml", "--force")
    assert program.receive() is None


def test_nothing_is_managed_once_the_gateway_follows_no_manifests(node):
    node.gateway.flags = []
    node.gateway.restart()
    assert "managed_by" not in node.get("fabric", "ml")
    node.ctl("delete", "fabric", "ml", "--force")


def test_detach_puts_programs_out_and_deletes_nothing(node, connect, hello):
    node.ctl("put", "-", "ml/jobs/model", input="kept")
    reserved = attach(connect, node)
    node.gateway.restart()
    running, neighbour = attach(connect, node), attach(connect, node, "web")
    endpoint = running.open("e")
    before = [name for name in node.names() if name != "ml/jobs/e"]

    assert node.gateway.ctl_json("detach", "fabric", "ml")["detached_programs"] == 2
    notice = running.event(Type.ENDPOINT_DELETED)
    assert notice.take("Q") == (endpoint,)
    assert b"an operator detached" in notice.take_string()
    assert running.receive() is None
    neighbour.open("still-here")
    neighbour.close()

    node.gateway.restart()
    for program in (reserved, running):
        assert connect(node.gateway, None).hello("ml/jobs", program.ticket).code == Code.NOT_FOUND
    node.await_names(before)
    assert node.ctl("cat", "ml/jobs/model").stdout == "kept"
    hello(node, "ml").ok()


def test_a_detached_program_of_the_library_is_told_why(testbed, gateway, seed):
    traffic = start_traffic(testbed, "ping-pong", gateway, gateway, seed)
    traffic.active.expect_progress()
    assert "2 programs detached" in gateway.ctl("detach", "domain", "default/default").stdout
    errors = [end.expect("error")["message"] for end in (traffic.active, traffic.passive)]
    assert any("an operator detached" in each for each in errors)
    assert gateway.ctl_json("list", "endpoints") == []


def test_a_closed_domain_admits_nobody_and_keeps_those_who_are_in(gateway, connect):
    inside = connect(gateway)
    gateway.ctl("update", "domain", "default/default", "--closed", "on")
    gateway.restart()
    assert "is closed" in connect(gateway, None).hello().text
    connect(gateway, None).hello(ticket=inside.ticket).ok()
    gateway.ctl("apply", "-f", "-", input="{kind: Domain, name: default/default}")
    connect(gateway)


def test_an_owner_sees_the_fault_of_its_own_fabric_alone(testbed):
    others = {"db.yaml": "{kind: Fabric, name: db}", "web.yaml": WEB.replace("4KiB", "x")}
    node = ManagedNode(testbed, {**BOTH, **others}, NO_ML_SECRET, secure=True)
    seen = node.gateway.ctl_json("--context", "owner-ml", "get", "node")["desired_state"]
    assert "secret_file: cannot read" in seen["fabric_errors"]["ml"]
    assert "web" not in str(seen)


def test_check_reports_every_fault_and_no_secret(testbed):
    node = ManagedNode(testbed, BOTH, SECRETS, start=False)

    def check(*flags):
        weftd = (BIN_DIR / "weftd", "--check", "--dev", "--manifest-dir", node.manifests)
        return LOCAL.run(*weftd, *flags, check=False)

    assert check().returncode == 0
    for flag in ("--audit-log", "--state-dir", "--region-dir", "--socket"):
        result = check(flag, node.secrets / "ml/below-a-file")
        assert (result.returncode, flag in result.stderr) == (2, True)

    project(node.secrets, {**NO_ML_SECRET, "web-jobs": "too-short"})
    node.declare({**BOTH, "x.yaml": "]", "y.yaml": "{kind: Fabric, name: y, peer_timeout: 48h}"})
    result = check()
    assert (result.returncode, result.stdout) == (2, "")
    for cause in ("ml.yaml:1: secret_file", "web/jobs: token", "x.yaml:1", "y: peer_timeout"):
        assert cause in result.stderr
    assert not any(secret in result.stderr for secret in ("too-short", *SECRETS.values()))
