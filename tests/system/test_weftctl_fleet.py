"""weftctl --gateways, against gateways on several loopback addresses."""

import json
import signal

import pytest
import yaml

from support import BIN_DIR, LOCAL, Pki, free_port, wait_until

WEFTCTL = BIN_DIR / "weftctl"
SERVICE = "weft.weft.svc"
IPS = ("127.0.0.2", "127.0.0.3", "127.0.0.10")


def on_one_port(gateways):
    """Starts them as a DaemonSet's are: each with an address of its own."""
    port = free_port()
    for gateway, ip in zip(gateways, IPS, strict=False):
        gateway.port, gateway.address = port, f"{ip}:{port}"
        gateway.launch()
    for gateway in gateways:
        gateway.await_ready()
    return gateways


@pytest.fixture
def fleet(testbed):
    return on_one_port([testbed.gateway(start=False) for _ in IPS])


@pytest.fixture
def with_hosts(testbed, tool):
    """with_hosts({name: ips}) is a host that knows those names, and asks no DNS server."""

    def with_hosts(names):
        files = {
            "hosts": "".join(f"{ip} {name}\n" for name, ips in names.items() for ip in ips),
            "nsswitch.conf": "hosts: files\n",
            "host.conf": "multi on\n",
        }
        binds = []
        for name, content in files.items():
            (testbed.directory / name).write_text(content)
            binds += ["--ro-bind", testbed.directory / name, f"/etc/{name}"]
        host = LOCAL.within(tool("bwrap"), "--dev-bind", "/", "/", *binds)
        if (probe := host.run("true", check=False)).returncode != 0:
            pytest.skip(f"no mount namespace: {probe.stderr}")
        return host

    return with_hosts


def addresses(fleet):
    return [gateway.address for gateway in fleet]


def each(fleet, *arguments, **options):
    return LOCAL.run(WEFTCTL, "--gateways", ",".join(addresses(fleet)), *arguments, **options)


def cells(output):
    return [line.split() for line in output.splitlines()]


def test_results_are_labelled_in_every_format(fleet):
    fleet[1].ctl("create", "fabric", "only-here")
    a, b, c = addresses(fleet)
    expected = [[a, "default"], [b, "default"], [b, "only-here"], [c, "default"]]
    table = each(fleet, "list", "fabrics").stdout
    assert [row[:2] for row in cells(table)] == [["GATEWAY", "NAME"], *expected]
    assert {line.index("default") for line in table.splitlines() if "default" in line} == {
        table.index("NAME")
    }
    assert cells(each(fleet, "list", "fabrics", "-o", "name").stdout) == expected
    wanted = [{"gateway": g.address, "result": g.ctl_json("list", "fabrics")} for g in fleet]
    assert json.loads(each(fleet, "list", "fabrics", "-o", "json").stdout) == wanted
    assert yaml.safe_load(each(fleet, "list", "fabrics", "-o", "yaml").stdout) == wanted
    for command in (("describe", "node"), ("doctor",), ("ping", a, "-c", 1)):
        labels = {row[0] for row in cells(each(fleet, *command, check=False).stdout) if row}
        assert labels - {"GATEWAY"} == {a, b, c}, command


def test_changes_reach_all_and_standard_input_is_read_once(fleet):
    made = each(fleet, "create", "fabric", "ml", "--secret-file", "-", input="open sesame")
    assert cells(made.stdout) == [[g.address, "fabric", "ml", "created"] for g in fleet]
    each(fleet, "apply", "-f", "-", input="{kind: Domain, name: ml/train}")
    each(fleet, "label", "domain", "ml/train", "team=vision")
    for gateway in fleet:
        assert gateway.ctl_json("get", "domain", "ml/train")["labels"] == {"team": "vision"}
    pings = each(fleet[1:], "ping", fleet[0].address, "--fabric", "ml", "-c", 2, "-o", "json")
    labels = [json.loads(line)["gateway"] for line in pings.stdout.splitlines()]
    assert sorted(labels) == sorted(2 * addresses(fleet[1:]))
    each(fleet, "delete", "fabric", "ml", "--force")
    assert "ml" not in each(fleet, "list", "fabrics", "-o", "name").stdout


def test_a_failure_on_some_is_told_for_each(fleet):
    a, b, c = addresses(fleet)
    fleet[0].ctl("create", "fabric", "ml")
    result = each(fleet, "create", "fabric", "ml", check=False)
    assert result.returncode == 4
    assert [row[0] for row in cells(result.stdout)] == [b, c]
    assert result.stderr.splitlines() == [
        f"weftctl: {a}: fabric ml already exists",
        "weftctl: failed on 1 of 3 gateways",
    ]

    fleet[2].stop()
    assert each(fleet, "get", "node", check=False).returncode == 5
    fleet[1].ctl("delete", "fabric", "ml")
    result = each(fleet, "get", "fabric", "ml", "-o", "json", check=False)
    assert result.returncode == 1
    found, missing, down = json.loads(result.stdout)
    assert (list(found), found["result"]["name"]) == (["gateway", "result"], "fabrics/ml")
    assert (missing["gateway"], missing["error"]["code"]) == (b, "NOT_FOUND")
    assert (down["gateway"], down["error"]["code"]) == (c, "UNAVAILABLE")


def test_a_silent_gateway_holds_up_no_other(testbed, fleet):
    fleet[0].process.send_signal(signal.SIGSTOP)
    listed = ",".join(addresses(fleet))
    command = testbed.spawn([WEFTCTL, "--gateways", listed, "create", "fabric", "ml"])
    for gateway in fleet[1:]:
        wait_until(lambda g=gateway: "ml" in g.ctl("list", "fabrics").stdout, "the fabric")
    assert command.running
    fleet[0].process.send_signal(signal.SIGCONT)
    assert command.wait() == 0


def test_watch_and_top_join_their_streams(testbed, fleet, connect):
    a, b, c = addresses(fleet)
    watch = testbed.spawn([WEFTCTL, "--gateways", f"{a},{b},{c}", "watch", "domains"])
    wait_until(lambda: watch.log().count("existing") == 3, "every watch to begin")
    fleet[2].kill()
    wait_until(lambda: f"weftctl: {c}: lost" in watch.log(), "the loss to be told")
    fleet[1].ctl("create", "domain", "default/new")
    row = [b, "created", "default/new"]
    wait_until(lambda: row in [line[:3] for line in cells(watch.log())], "the new domain")
    assert watch.log().count("GATEWAY") == 1

    connect(fleet[0]).open("busy")
    top = cells(each(fleet[:2], "top", "-i", "10ms").stdout)
    assert [line[:2] for line in top] == [["GATEWAY", "ENDPOINT"], [a, "default/default/busy"]]
    result = each(fleet, "top", "-i", "10ms", "-o", "json", check=False)
    records = {each["gateway"]: each for each in map(json.loads, result.stdout.splitlines())}
    assert (records[b]["result"], records[c]["error"]["code"]) == ([], "UNAVAILABLE")


def test_what_makes_no_sense_is_refused_once(fleet):
    region = "default/default/r"
    cases = {
        ("put", "/dev/null", region): "put works on one gateway",
        ("cat", region): "cat works on one gateway",
        ("copy", region, region + "2"): "copy works on one gateway",
        ("cancel", "transfer", region): "cancel works on one gateway",
        ("delete", "fabric", "default", "--etag", "1"): "each gateway has its own",
        ("get", "node", "--gateway", fleet[0].address): "not both",
        ("get", "node", "--gateways", fleet[0].address + ","): "--gateways: ",
        ("list", "fabricks", "-o", "json"): "unknown kind",
        ("apply", "-f", "/dev/null"): "the manifest is empty",
    }
    for arguments, message in cases.items():
        result = each(fleet, *arguments, check=False)
        assert (result.returncode, result.stdout) == (2, ""), arguments
        assert message in result.stderr
        assert result.stderr.count("\n") == 1
    assert each(fleet, "list", "regions", "-o", "name").stdout == ""


def test_a_name_stands_for_all_its_addresses(fleet, with_hosts):
    host = with_hosts({SERVICE: reversed(IPS)})
    port = fleet[0].port
    listed = f"{SERVICE}:{port}, {fleet[0].address},unknown.svc:{port}"
    result = host.run(WEFTCTL, "--gateways", listed, "get", "node", "-o", "name", check=False)
    assert cells(result.stdout) == [[address, address] for address in addresses(fleet)]
    assert result.returncode == 5
    assert f"weftctl: unknown.svc:{port}: cannot look up" in result.stderr


def test_tls_checks_the_name_that_was_given(testbed, with_hosts):
    pki = Pki(testbed.directory / "own-pki", "--host", SERVICE)
    fleet = on_one_port([testbed.secure_gateway(pki=pki, start=False) for _ in IPS[:2]])
    host = with_hosts({SERVICE: IPS[:2], "other.svc": IPS[:2]})
    admin = yaml.safe_load(pki.contexts.read_text())["contexts"][0]
    assert admin["name"] == "admin"
    identity = [
        word
        for key in ("ca", "cert", "key", "token-file")
        if key in admin
        for word in (f"--{key}", pki.directory / admin[key])
    ]

    def get_nodes(name, *flags):
        listed = f"{name}:{fleet[0].port}"
        return host.run(
            WEFTCTL, "--gateways", listed, *identity, *flags, "get", "node", check=False
        )

    assert [row[0] for row in cells(get_nodes(SERVICE).stdout)[1:]] == addresses(fleet)
    refused = get_nodes("other.svc")
    assert (refused.returncode, refused.stderr.count("--server-name")) == (5, 2)
    assert get_nodes("other.svc", "--server-name", SERVICE).returncode == 0
    each(fleet, "create", "fabric", "ml", env={"WEFT_CONFIG": str(pki.contexts)})


def test_a_context_keeps_the_list(testbed, fleet):
    def run(*arguments, **variables):
        env = {"WEFT_CONFIG": str(testbed.directory / "contexts.yaml"), **variables}
        return LOCAL.run(WEFTCTL, *arguments, env=env).stdout

    def asked(*flags, **variables):
        return [row[-1] for row in cells(run(*flags, "get", "node", "-o", "name", **variables))]

    a, b, c = addresses(fleet)
    run("context", "set", "all", "--gateway", c)
    run("context", "set", "all", "--gateways", f"{a},{b}")
    assert f"{a},{b}" in run("context", "list")
    assert asked() == asked("--context", "all", WEFT_GATEWAY=c) == [a, b]
    assert asked("--gateway", c) == asked(WEFT_GATEWAY=c) == [c]
    assert asked("--gateways", f"{b},{c}", WEFT_GATEWAY=a) == [b, c]
