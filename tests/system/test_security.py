"""TLS, roles, reloading and the audit log, through weftctl and grpcurl."""

import json
import re
import socket
import ssl
import time

import pytest

from support import BIN_DIR, LOCAL, ROOT, TIMEOUT, Pki, wait_until

DENIED = 8
SERVICE = "weft.v1.GatewayService"
SECRET = "a-fabric-secret-0123456789"
TOKEN = "a-domain-token-0123456789"
EXPIRY = "weft_certificate_expiry_timestamp_seconds"
FAILING = "weft_credentials_reload_failing"
TENANTS = f"""
- {{kind: Fabric, name: ml, secret: {SECRET}, quota: {{max_endpoints: 9}}}}
- {{kind: Domain, name: ml/d, token: {TOKEN}}}
- {{kind: Region, name: ml/d/r, size: 4096}}
- {{kind: Fabric, name: ml2, secret: {SECRET}}}
- {{kind: Domain, name: ml2/d, token: {TOKEN}}}
- {{kind: Region, name: ml2/d/r, size: 4096}}
"""


@pytest.fixture
def secure(testbed):
    gateway = testbed.secure_gateway("--log-level", "debug", "--allow-peer", "127.0.0.1")
    gateway.ctl("apply", "-f", "-", input=TENANTS)
    return gateway


@pytest.fixture
def call(testbed, tool):
    """call(gateway, user, method, request) is grpcurl's result. The user may be None."""
    pki = testbed.pki
    certificates = {"admin": "admin", "gateway": "gateway/tls"}

    def call(gateway, user, method, request=None):
        command = [tool("grpcurl"), "-cacert", pki.ca, "-max-time", TIMEOUT]
        if user in certificates:
            stem = pki.directory / certificates[user]
            command += ["-cert", f"{stem}.crt", "-key", f"{stem}.key"]
        elif user:
            command += ["-H", f"authorization: Bearer {pki.token(user)}"]
        if method.startswith("weft."):  # Reflection is only for users.
            command += ["-import-path", ROOT / "api/proto"]
            command += ["-proto", "weft/v1/gateway.proto", "-proto", "weft/v1/peering.proto"]
        else:
            command += ["-import-path", "/usr/share/grpc-proto"]
            command += ["-proto", "grpc/health/v1/health.proto"]
        command += ["-d", json.dumps(request or {}), gateway.address, method]
        return LOCAL.run(*command, check=False)

    return call


def run_as(gateway, user, *arguments, **options):
    return gateway.ctl("--context", user, *arguments, check=False, **options)


def audit_records(text):
    return [json.loads(line) for line in re.findall(r'\{"version".*', text)]


def served_certificate(gateway, pki):
    """What a new connection is shown, or None if `pki` does not vouch for it."""
    context = ssl.create_default_context(cafile=pki.ca)
    context.set_alpn_protocols(["h2"])
    with socket.create_connection(("127.0.0.1", gateway.port), TIMEOUT) as plain:
        try:
            with context.wrap_socket(plain, server_hostname="weft-gateway") as connection:
                return connection.getpeercert()
        except ssl.SSLCertVerificationError:
            return None


def request_about(method, fabric):
    """A request of `method` that names something in `fabric`."""
    top = f"fabrics/{fabric}"
    if method in ("Ping", "Diagnose"):
        return {"fabric": top}
    verb, kind = re.fullmatch(r"([A-Z][a-z]+)([A-Z][a-z]+?)(?:s|Stats)?", method).groups()
    kind = kind.lower()
    parent = top if kind == "domain" else f"{top}/domains/d"
    name = top if kind == "fabric" else f"{parent}/{kind}s/r"
    if verb == "Create":
        return {"fabric_id": fabric} if kind == "fabric" else {"parent": parent, f"{kind}_id": "n"}
    if verb == "Update":
        return {kind: {"name": name, "labels": {"a": "b"}}}
    return {"parent": parent} if verb == "List" else {"name": name}


def test_every_method_checks_permission_before_existence(secure, call):
    proto = (ROOT / "api/proto/weft/v1/gateway.proto").read_text()
    methods = set(re.findall(r"rpc (\w+)\(", proto)) - {"GetNode", "ListFabrics"}
    before = secure.ctl("list", "fabrics", "-o", "json").stdout
    for method in sorted(methods):
        there, missing = (
            call(secure, "owner-ml", f"{SERVICE}/{method}", request_about(method, fabric)).stderr
            for fabric in ("ml2", "nope")
        )
        assert "PermissionDenied" in there, method
        assert there.replace("ml2", "nope") == missing
        if not method.startswith(("Get", "List", "Watch")):
            refusal = call(secure, "viewer", f"{SERVICE}/{method}", request_about(method, "ml"))
            assert "PermissionDenied" in refusal.stderr, method
    assert secure.ctl("list", "fabrics", "-o", "json").stdout == before


def test_an_owner_runs_its_fabric_but_cannot_lift_its_limits(secure):
    for command in [
        "create domain ml/e --user-ids 5",
        "copy ml/d/r ml/e/r",
        "cat ml/e/r",
        "label fabric ml team=vision",
        "delete domain ml/e --force",
        "get node",
    ]:
        assert run_as(secure, "owner-ml", *command.split()).returncode == 0, command
    assert run_as(secure, "owner-ml", "put", "-", "ml/d/new", input="bytes").returncode == 0
    own = TENANTS[: TENANTS.index("- {kind: Fabric, name: ml2")].replace(SECRET, "another")
    assert "ml updated" in run_as(secure, "owner-ml", "apply", "-f", "-", input=own).stdout

    for command in [
        "update fabric ml --max-endpoints 0",
        "update fabric ml --transport-policy shm",
        "delete fabric ml --force",
    ]:
        assert run_as(secure, "owner-ml", *command.split()).returncode == DENIED, command
    assert run_as(secure, "owner-ml", "put", "-", "ml2/d/new", input="x").returncode == DENIED
    assert run_as(secure, "owner-web", "create", "fabric", "web").returncode == DENIED
    assert run_as(secure, "owner-ml", "copy", "ml2/d/r", "ml/d/stolen").returncode != 0
    assert secure.ctl_json("get", "fabric", "ml")["quota"]["max_endpoints"] == 9


def test_lists_watches_and_the_node_show_only_the_users_fabric(testbed, secure, connect, call):
    def names(user, kind):
        return run_as(secure, user, "list", kind, "-o", "name").stdout.split()

    assert names("owner-ml", "fabrics") == ["ml"]
    assert names("owner-ml", "regions") == ["ml/d/r"]
    assert names("owner-web", "regions") == []
    assert names("viewer", "regions") == ["ml/d/r", "ml2/d/r"]
    page = call(secure, "owner-ml", f"{SERVICE}/ListFabrics", {"page_size": 1})
    assert set(json.loads(page.stdout)) == {"fabrics"}  # No token hints at another.

    other = testbed.secure_gateway("--allow-peer", "127.0.0.1")
    other.ctl("apply", "-f", "-", input=TENANTS)
    for fabric in ("ml", "ml2"):
        client = connect(secure, domain=None)
        client.hello(f"{fabric}/d", token=TOKEN).ok()
        client.open("e")
        secure.ctl("ping", other.address, "--fabric", fabric, "-c", 1)
    for command in (["top", "-i", "10ms"], ["list", "peers"]):
        assert "ml2" in run_as(secure, "viewer", *command).stdout
        shown = run_as(secure, "owner-ml", *command).stdout
        assert "ml" in shown
        assert "ml2" not in shown

    command = [BIN_DIR / "weftctl", "watch", "domains", "-o", "name"]
    watch = testbed.spawn(command, {**secure.env, "WEFT_CONTEXT": "owner-ml"})
    wait_until(watch.log, "the watch to begin")
    secure.ctl("create", "domain", "ml2/hidden")
    secure.ctl("create", "domain", "ml/shown")
    wait_until(lambda: "shown" in watch.log(), "the new domain")
    assert watch.log().split() == ["ml/d", "ml/shown"]


def test_strangers_get_only_health_and_gateways_only_peering(testbed, secure, call, tool):
    identify = "weft.v1.PeeringService/Identify"
    assert "SERVING" in call(secure, None, "grpc.health.v1.Health/Check").stdout
    assert secure.http_get("/healthz")[0] == 200
    assert "Unauthenticated" in call(secure, None, f"{SERVICE}/GetNode").stderr
    assert "role peer" in call(secure, "gateway", f"{SERVICE}/GetNode").stderr
    for user in (None, "admin", "viewer"):
        assert "peers only with gateways" in call(secure, user, identify).stderr
    assert "another secret" in call(secure, "gateway", identify, {"fabric": "ml"}).stderr
    labels = {"method": f"{SERVICE}/GetNode", "code": "UNAUTHENTICATED"}
    assert secure.metrics().value("weft_rpc_duration_seconds_count", **labels) == 1

    reflect = [tool("grpcurl"), "-cacert", testbed.pki.ca]
    assert "Unauthenticated" in LOCAL.run(*reflect, secure.address, "list", check=False).stderr
    header = f"authorization: Bearer {testbed.pki.token('viewer')}"
    assert SERVICE in LOCAL.run(*reflect, "-H", header, secure.address, "list").stdout


def test_weftctl_explains_each_wrong_credential(testbed, secure, gateway):
    other = Pki(testbed.directory / "other").directory
    for target, flags, code, words in [
        (secure, ["--token-file", other / "viewer.token"], DENIED, "bearer token"),
        (secure, ["--cert", other / "admin.crt", "--key", other / "admin.key"], 5, "certificate"),
        (secure, ["--ca", other / "ca.crt"], 5, "Check --ca"),
        (secure, ["--server-name", "elsewhere"], 5, "--server-name"),
        (secure, ["--context", "none"], 5, "may use TLS"),
        (secure, ["--key", other / "admin.key"], 2, "is not the key of"),
        (secure, ["--context", "none", "--token-file", other / "viewer.token"], 2, "need TLS"),
        (gateway, ["--ca", other / "ca.crt"], 5, "plaintext"),
    ]:
        result = target.ctl(*flags, "list", "fabrics", check=False)
        assert (result.returncode, result.stderr.count("\n")) == (code, 1), result.stderr
        assert words in result.stderr


def test_swapped_certificates_are_taken_up_and_broken_ones_are_not(testbed, secure):
    old, new = testbed.pki, Pki(testbed.directory / "new", "--days", 7)

    def expiry_served(pki):
        return ssl.cert_time_to_seconds(served_certificate(secure, pki)["notAfter"])

    assert secure.metrics().value(EXPIRY, certificate="gateway") == expiry_served(old)
    watch = testbed.spawn([BIN_DIR / "weftctl", "watch", "fabrics", "-o", "name"], secure.env)
    wait_until(watch.log, "the watch to begin")

    old.mount(secure.tls_dir, tls_key=(new.gateway_files / "tls.key").read_text())
    wait_until(lambda: secure.metrics().value(FAILING, files="tls"), "the failure to show")
    assert "is not the key of" in secure.log()
    secure.ctl("get", "node")

    new.mount(secure.tls_dir, ca_crt=old.ca.read_text() + new.ca.read_text())
    wait_until(lambda: served_certificate(secure, new), "the new certificate")
    secure.pki = new
    metrics = secure.metrics()
    assert metrics.total(FAILING) == 0
    assert metrics.value(EXPIRY, certificate="gateway") == expiry_served(new)
    assert 0 < metrics.value(EXPIRY, certificate="ca") - time.time() <= 7 * 86400
    secure.ctl("--ca", new.ca, "create", "fabric", "later")  # With the old CA's certificate.
    wait_until(lambda: "later" in watch.log(), "the old connection to go on")

    new.mount(secure.tls_dir)
    wait_until(
        lambda: secure.ctl("--ca", new.ca, "get", "node", check=False).returncode,
        "the old CA's users to be refused",
    )
    secure.ctl("get", "node", env={"WEFT_CONFIG": str(new.contexts)})


def test_a_user_who_is_removed_loses_its_watch(testbed, secure):
    command = [BIN_DIR / "weftctl", "watch", "fabrics", "-o", "name"]
    watch = testbed.spawn(command, {**secure.env, "WEFT_CONTEXT": "viewer"})
    wait_until(watch.log, "the watch to begin")
    testbed.pki.mount(secure.tls_dir, access_yaml="users: [{name: viewer, role: root}]")
    wait_until(lambda: secure.metrics().value(FAILING, files="access"), "the failure to show")
    assert run_as(secure, "viewer", "get", "node").returncode == 0
    assert run_as(secure, "owner-ml", "get", "node").returncode == DENIED, "it is listed no more"

    token = testbed.pki.directory / "owner-web.token"
    users = f"users: [{{name: looker, role: viewer, fabric: ml2, token-file: {token}}}]"
    testbed.pki.mount(secure.tls_dir, access_yaml=users)
    assert watch.wait() == DENIED
    assert "common name" in run_as(secure, "admin", "get", "node").stderr
    assert run_as(secure, "owner-web", "list", "fabrics", "-o", "name").stdout == "ml2\n"


def test_changes_are_audited_and_no_secret_shows(testbed, call):
    path = testbed.directory / "audit.jsonl"
    gateway = testbed.secure_gateway("--audit-log", path, "--log-level", "debug")
    shown = gateway.ctl("apply", "-f", "-", input=TENANTS).stdout
    assert len(audit_records(path.read_text())) == 6
    shown += path.read_text()
    path.rename(path.with_suffix(".1"))

    run_as(
        gateway, "owner-ml", "update", "domain", "ml/d", "--attach-token-file", "-", input=SECRET
    )
    run_as(gateway, "owner-ml", "delete", "fabric", "ml2", "--force")
    run_as(gateway, "owner-ml", "delete", "region", "ml/d/r", "--dry-run")
    gateway.ctl("put", "-", "ml/d/file", input="bytes")
    call(gateway, "viewer", f"{SERVICE}/DeleteRegion", {"name": 'x"}\n{"user":"admin\\'})
    records = audit_records(path.read_text())
    keys = ("user", "method", "resource", "detail", "code")
    assert [tuple(map(record.get, keys)) for record in records[:3]] == [
        ("owner-ml", "UpdateDomain", "fabrics/ml/domains/d", "token", "OK"),
        ("owner-ml", "DeleteFabric", "fabrics/ml2", "force", "PERMISSION_DENIED"),
        ("admin", "WriteRegion", "fabrics/ml/domains/d/regions/file", None, "OK"),
    ]
    assert [record["user"] for record in records[3:]] == ["viewer"]
    assert all(record["address"].startswith("127.0.0.1:") for record in records)

    for kind in ("fabrics", "domains"):
        shown += gateway.ctl("list", kind, "-o", "json").stdout
    shown += gateway.ctl("describe", "domain", "ml/d").stdout
    shown += path.read_text() + gateway.log() + gateway.metrics().text
    assert '"token_set": true' in shown
    for secret in (SECRET, TOKEN, testbed.pki.token("owner-ml"), "PRIVATE KEY"):
        assert secret not in shown


def test_audit_lines_fall_back_to_the_log_at_any_level(testbed):
    for flags in ([], ["--audit-log", "/dev/full"]):
        gateway = testbed.gateway("--log-level", "error", *flags)
        gateway.ctl("create", "fabric", "f")
        (record,) = audit_records(gateway.log())
        assert (record["user"], record["resource"]) == ("anonymous", "fabrics/f")


def test_the_metrics_of_tls_are_documented(secure, gateway):
    manual = (
        (ROOT / "docs/reference/metrics.md").read_text().split("\n## With TLS")[1].split("\n## ")[0]
    )
    documented = set(re.findall(r"^\| `(weft_\w+)`", manual, re.MULTILINE))
    assert documented == {EXPIRY, FAILING}
    assert documented <= secure.metrics().names() - gateway.metrics().names()


def test_bad_security_settings_start_nothing(testbed):
    gateway = testbed.secure_gateway(start=False)
    pki, other = testbed.pki.directory, Pki(testbed.directory / "other").directory

    def refusal(*flags):
        result = LOCAL.run(*gateway.command(), *flags, check=False)
        assert result.returncode == 2
        assert not gateway.state_dir.exists()
        return result.stderr

    assert "remove one" in refusal("--insecure")
    assert "signed by a CA" in refusal("--tls-ca", other / "ca.crt")
    assert "PEM certificates" in refusal("--tls-cert", pki / "admin.key")
    assert "PEM private key" in refusal("--tls-key", pki / "admin.crt")
    assert "lacks the DNS name" in refusal("--tls-peer-name", "weft.example")
    assert "only names" in refusal("--allow-peer", "node-1")
    assert "beyond its prefix" in refusal("--allow-peer", "10.0.0.5/16")
    for flags, words in [(["--tls-ca", pki], "all three"), (["--access-file", pki], "needs TLS")]:
        assert words in LOCAL.run(BIN_DIR / "weftd", "--check", "--dev", *flags, check=False).stderr

    for user, words in [
        ("role: owner, common-name: a", "needs a fabric"),
        ("role: viewer, common-name: a, fabric: ", "fabric needs one value"),
        ("role: viewer, common-name: a, fabrik: ml", 'unknown key "fabrik"'),
        ("role: owner, common-name: a, fabric: '-'", "short name"),
        ("role: admin, common-name: a, fabric: ml", "every fabric"),
        ("role: admin", "give one of"),
        (f"role: admin, token-sha256: {TOKEN}", "64 hexadecimal"),
        ("role: admin, token-file: missing", "cannot read"),
        ("role: viewer, common-name: first", "has the credential of"),
    ]:
        path = testbed.directory / "access.yaml"
        first = "{name: first, role: admin, common-name: first}"
        path.write_text(f"users:\n- {first}\n- {{name: a, {user}}}\n")
        message = refusal("--access-file", path)
        assert "access.yaml:3: " in message
        assert words in message
        assert TOKEN not in message
    path.write_text("version: 2\nusers: []\n")
    assert "upgrade" in refusal("--access-file", path)


def test_contexts(testbed, secure, gateway):
    config = testbed.directory / "home/weft/contexts.yaml"

    def ctl(*arguments, **env):
        env = {"WEFT_CONFIG": "", "XDG_CONFIG_HOME": str(config.parents[1]), **env}
        command = (BIN_DIR / "weftctl", *arguments)
        return LOCAL.run(*command, env=env, check=False, cwd=testbed.directory)

    def fabrics(*arguments, **env):
        return ctl("list", "fabrics", "-o", "name", *arguments, **env).stdout.split()

    tls = ("--ca", "pki/ca.crt", "--token-file", "pki/owner-ml.token")
    ctl("context", "set", "prod", "--gateway", secure.address, *tls).check_returncode()
    ctl("context", "set", "dev", "--gateway", gateway.address).check_returncode()
    assert fabrics() == ["ml"]
    assert ctl("__complete", "get", "fabric", "").stdout == "ml\n"
    assert fabrics(WEFT_CONTEXT="dev") == ["default"]
    assert fabrics("--context", "prod", WEFT_CONTEXT="dev", WEFT_GATEWAY=gateway.address) == ["ml"]
    ctl("context", "use", "dev")
    listed = json.loads(ctl("context", "list", "-o", "json").stdout)
    assert [(each["name"], each["current"]) for each in listed] == [("dev", True), ("prod", False)]

    saved = config.read_text()
    assert testbed.pki.token("owner-ml") not in saved
    for arguments in [("use", "prud"), ("set", "none"), ("set", "x", "--ca", "gone"), ("use",)]:
        assert ctl("context", *arguments).returncode == 2
    assert config.read_text() == saved
    ctl("context", "delete", "dev")
    assert ctl("context", "list", "-o", "name").stdout == "prod\n"
    config.write_text(config.read_text() + "current: Prod\n")
    assert 'no context "Prod"' in ctl("context", "list").stderr


def test_trial_certs_overwrites_nothing_and_keeps_keys_private(testbed):
    pki = testbed.pki
    before = pki.ca.read_text()
    assert LOCAL.run(BIN_DIR / "weftctl", "trial-certs", pki.directory, check=False).returncode == 4
    assert pki.ca.read_text() == before
    assert all(path.stat().st_mode & 0o077 == 0 for path in pki.directory.rglob("*"))
    fresh = testbed.directory / "fresh"
    for flags in (["--host", "a,DNS:b"], ["--owner", "../x"], ["--days", "0"]):
        result = LOCAL.run(BIN_DIR / "weftctl", "trial-certs", fresh, *flags, check=False)
        assert (result.returncode, fresh.exists()) == (2, False)
