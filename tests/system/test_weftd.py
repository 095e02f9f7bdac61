"""weftd's settings, its start and its stop."""

import re
import signal
import socket
import stat

import pytest
import yaml

from support import BIN_DIR, LOCAL, ROOT, wait_until

WEFTD = BIN_DIR / "weftd"
CONFIG = """\
dev: true
state-dir: /srv/weft
listen: 127.0.0.1:8000
socket:
  - /srv/a.sock
region-budget: 1GiB
mtu: 9000
spin: 1ms
"""


def check(*flags):
    """The settings that weftd would start with."""
    return yaml.safe_load(LOCAL.run(WEFTD, "--check", *flags).stdout)


def refusal(command, status):
    result = LOCAL.run(*command, check=False)
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    return result.stderr


def contents(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture
def unstarted(testbed):
    return testbed.gateway(start=False)


@pytest.fixture
def config(testbed):
    def write(text):
        path = testbed.directory / "weftd.yaml"
        path.write_bytes(text.encode())
        return path

    return write


def test_version_and_help():
    assert re.fullmatch(r"weftd \d+\.\d+\.\d+\n", LOCAL.run(WEFTD, "--version").stdout)
    assert "Examples:" in LOCAL.run(WEFTD, "--help").stdout


def test_every_flag_is_a_key_and_is_documented(testbed, config):
    flags = set(re.findall(r"^ +--([\w-]+)", LOCAL.run(WEFTD, "--help").stdout, re.MULTILINE))
    manifests = testbed.directory / "manifests"
    manifests.mkdir()
    (manifests / "none.yaml").write_text("[]")
    settings = check(
        *("--config", testbed.pki.gateway_files / "weftd.yaml", "--audit-log", "audit.log"),
        *("--advertise", "127.0.0.2", "--region-budget", "1 gib", "--allow-peer", "127.0.0.0/8"),
        *("--pod-dir", "pods", "--manifest-dir", manifests),
    )
    assert set(settings) == flags - {"config", "check", "version"}
    assert check("--config", config(yaml.safe_dump(settings))) == settings
    reference = (ROOT / "docs/reference/weftd.md").read_text().split("\n## device-plugin")[0]
    assert [key for key in settings if f"\n  --{key} " not in reference] == []
    manual = (ROOT / "docs/operating.md").read_text().split("\n## Configure a gateway")[1]
    assert check("--config", config(re.search(r"```yaml\n(.*?)```", manual, re.DOTALL)[1]))


def test_defaults():
    dev = check("--dev", "--state-dir", "/srv/weft/")
    assert (dev["listen"], dev["metrics-listen"]) == ("127.0.0.1:7470", "127.0.0.1:9470")
    assert (dev["socket"], dev["region-dir"]) == (["/srv/weft/weft.sock"], "/srv/weft/regions")
    assert check("--insecure")["socket"] == ["/run/weft/weft.sock"]


def test_flags_win_over_the_file(config):
    flags = ("--mtu=1400", "--socket", "/b", "--socket", "/c", "--dev=false", "--insecure")
    settings = check(*flags, "--config", config(CONFIG))
    assert (settings["mtu"], settings["socket"], settings["dev"]) == (1400, ["/b", "/c"], False)
    assert (settings["listen"], settings["spin"]) == ("127.0.0.1:8000", "1ms")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CONFIG.replace("\n", "\r\n"),
        "# A comment.\n---\n" + CONFIG.replace("\n", "  # why\n\n"),
        CONFIG.replace("mtu", "---\nmtu"),
        CONFIG.replace("1GiB", "1 gib").replace("true", "Yes").replace("\n  -", ""),
    ],
    ids=["windows", "comments", "documents", "spellings"],
)
def test_an_untidy_file_reads_as_a_clean_one(config, text):
    assert check("--config", config(text)) == check("--config", config(CONFIG))


def test_paths_in_the_file_start_from_its_directory(config):
    path = config("dev: true\nstate-dir: ./state\n")
    assert check("--config", path)["state-dir"] == str(path.parent / "state")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("metrics_listen: x", ['unknown key "metrics_listen"', "metrics-listen"]),
        ("log-level: loud", ["log-level", '"loud"']),
        ("log-level:", ["needs one value"]),
        ("advertise: [a, b]", ["needs one value"]),
        ("mtu: 1500", ["mtu"]),
        ("region-dir: ~/regions", ["shell"]),
        ("insecure: maybe", ['"maybe"']),
    ],
)
def test_an_error_in_the_file_names_its_line(unstarted, config, line, words):
    message = refusal([*unstarted.command(), "--config", config(f"{CONFIG}{line}\n")], 2)
    assert all(word in message for word in ["weftd.yaml:9: ", *words]), message
    assert not unstarted.state_dir.exists()


@pytest.mark.parametrize(
    ("flags", "word"),
    [
        (["--stat-dir", "x"], "--state-dir"),
        (["stray"], "stray"),
        (["--mtu"], "--mtu"),
        (["--check", "--state-dir", "--insecure"], "needs a value"),
        (["--check", "--state-dir", ""], "--state-dir"),
        (["--mtu", "100"], "1280"),
        (["--spin", "5"], "--spin"),
        (["--region-budget", "lots"], "--region-budget"),
        (["--region-budget", "0"], "--region-budget"),
        (["--listen", "127.0.0.1"], "port"),
        (["--listen", "127.0.0.1:70000"], "port"),
        (["--advertise", "0.0.0.0"], "--advertise"),
        (["--advertise", "::1"], "IPv6"),
        (["--config", "/nonexistent.yaml"], "/nonexistent.yaml"),
        (["--check", "--dev=false"], "--insecure"),
        (["--check", "--listen", "0.0.0.0:7470"], "--insecure"),
        (["--check", "--metrics-listen", "[::]:9470"], "--insecure"),
    ],
    ids=str,
)
def test_a_bad_flag_changes_nothing(unstarted, flags, word):
    assert word in refusal([*unstarted.command(), *flags], 2)
    assert not unstarted.state_dir.exists()


@pytest.mark.parametrize("which", ["TCP", "UDP", "metrics"])
def test_a_port_in_use_changes_nothing(unstarted, which):
    address = unstarted.metrics_address if which == "metrics" else unstarted.address
    with socket.socket(type=socket.SOCK_DGRAM if which == "UDP" else socket.SOCK_STREAM) as taken:
        taken.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        taken.bind(("127.0.0.1", int(address.split(":")[1])))
        if which != "UDP":
            taken.listen()
        message = refusal(unstarted.command(), 1)
    assert all(word in message for word in (address, which, "in use")), message
    assert not unstarted.state_dir.exists()


@pytest.mark.parametrize("flag", ["--state-dir", "--region-dir", "--socket"])
def test_a_second_gateway_harms_nothing(gateway, unstarted, connect, flag):
    client = connect(gateway)
    client.open("e")
    before = contents(gateway.state_dir)
    taken = {"--state-dir": "", "--region-dir": "regions", "--socket": "weft.sock"}[flag]
    message = refusal([*unstarted.command(), flag, gateway.state_dir / taken], 1)
    assert all(word in message for word in ("another", flag)), message
    assert contents(gateway.state_dir) == before
    assert not unstarted.state_dir.exists()
    connect(gateway).resolve("e").ok()


def test_a_file_in_the_way_is_kept(testbed, unstarted):
    precious = testbed.directory / "precious"
    precious.write_text("keep")
    for flag in ("--socket", "--state-dir", "--region-dir"):
        assert str(precious) in refusal([*unstarted.command(), flag, precious], 1)
    assert contents(testbed.directory) == {precious: b"keep"}


def test_a_full_disk_changes_nothing(testbed, unstarted, network):
    """Whichever step of the start is the first to find no room."""
    disk = testbed.directory / "disk"
    disk.mkdir()
    script = 'mount -t tmpfs -o "$1" none "$0" && shift && "$@"; echo "status $?"; ls -A "$0"'
    for room in ("size=4k", "size=16k", "size=40k", "nr_inodes=1", "nr_inodes=3", "nr_inodes=6"):
        result = LOCAL.run(
            *("unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, disk, room),
            *(*unstarted.command(), "--state-dir", disk / "a/state"),
        )
        assert result.stdout == "status 1\n", (room, result.stderr)
        assert re.search("space|full", result.stderr), (room, result.stderr)


def test_a_damaged_or_newer_key_is_reported_and_kept(gateway):
    gateway.stop()
    key = gateway.state_dir / "ticket.key"
    key.write_text("short")
    assert "ticket.key is damaged" in refusal(gateway.command(), 1)
    assert key.read_text() == "short"
    key.write_text(newer := "weft ticket key 2\n" + "k" * 64)
    assert "ticket.key has a newer format" in refusal(gateway.command(), 1)
    assert key.read_text() == newer


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_sockets_return_in_the_same_directories(testbed, connect, how):
    extra = testbed.directory / ("long" * 30) / "extra.sock"
    link = testbed.directory / "link"
    link.symlink_to(extra.parent)
    gateway = testbed.gateway(f"--socket={extra}")
    inodes = [gateway.state_dir.stat().st_ino, extra.parent.stat().st_ino]
    assert gateway.stop(how) == (-how if how == signal.SIGKILL else 0)
    gateway.start()
    assert [gateway.state_dir.stat().st_ino, extra.parent.stat().st_ino] == inodes
    connect(gateway, path=link / extra.name).open("e")
    connect(gateway).resolve("e").ok()


def test_other_users_reach_the_socket_and_nothing_else(gateway, connect):
    connect(gateway).open("e")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in gateway.state_dir.iterdir()}
    assert stat.S_IMODE(gateway.state_dir.stat().st_mode) == 0o755
    assert {name: mode for name, mode in modes.items() if mode & 0o077} == {"weft.sock": 0o666}


def test_the_descriptor_limit_is_raised(testbed):
    gateway = testbed.gateway(host=LOCAL.within("prlimit", "--nofile=256:1000"))
    with open(f"/proc/{gateway.process.pid}/limits") as limits:
        assert re.search(r"open files +1000 +1000", limits.read())


def test_port_zero_takes_free_ports(testbed, unstarted):
    free = ("--listen", "localhost:0", "--metrics-listen", "127.0.0.1:0")
    weftd = testbed.spawn([*unstarted.command(), *free])
    wait_until(lambda: "info ready" in weftd.log(), "the gateway to be ready")
    address = re.search(r"advertised as (\S+)", weftd.log())[1]
    LOCAL.run(BIN_DIR / "weftctl", "--gateway", address, "ping", address)
    url = re.search(r"metrics on (\S+)", weftd.log())[1]
    assert "weft_build_info" in LOCAL.run("curl", "--disable", "--silent", url).stdout


def test_a_wildcard_listener_advertises_an_interface(testbed, network):
    left, right = network.pair()
    near = testbed.gateway(host=left, ip=left.ipv4)
    far = testbed.gateway(host=right, ip=right.ipv4, start=False)
    far.flags += ["--listen", f"0.0.0.0:{far.port}"]
    far.start()
    assert f"advertised as {far.address}" in far.log()
    near.ctl("ping", far.address)
    assert re.search(f"{far.address}.* udp", near.log())


def test_the_daemonset_starts_the_real_binary(testbed, network):
    objects = yaml.safe_load_all((ROOT / "deploy/weft.yaml").read_text())
    named = {(each["kind"], each["metadata"]["name"]): each for each in objects}
    daemonset = named["DaemonSet", "weft-gateway"]
    (container,) = daemonset["spec"]["template"]["spec"]["containers"]
    node, outside = network.pair()
    (variable,) = container["env"]
    arguments = [a.replace(f"$({variable['name']})", node.ipv4) for a in container["args"]]

    arguments = [argument.replace("=/", f"={testbed.directory}/") for argument in arguments]
    (testbed.directory / "etc/weft").mkdir(parents=True)
    testbed.pki.mount(testbed.directory / "etc/weft/tls")
    users = (testbed.pki.gateway_files / "access.yaml").read_text()
    testbed.pki.mount(testbed.directory / "etc/weft/access", access_json=users)
    (testbed.directory / "etc/weft/manifests").mkdir()
    for name, text in named["ConfigMap", "weft-manifests"]["data"].items():
        (testbed.directory / "etc/weft/manifests" / name).write_text(text)
    (testbed.directory / "var/lib/weft-pods").mkdir(parents=True)

    # Every path must be on a volume, since the root file system is read-only.
    settings = check(*arguments)
    mounts = tuple(f"{testbed.directory}{each['mountPath']}" for each in container["volumeMounts"])
    keys = ("state-dir", "region-dir", "tls-cert", "tls-key", "tls-ca", "access-file")
    keys += ("manifest-dir", "pod-dir")
    for path in (*(settings[key] for key in keys), *settings["socket"]):
        assert path.startswith(mounts)
    testbed.spawn([WEFTD, *arguments], host=node)

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        get = container[probe]["httpGet"]
        curl = ("curl", "--disable", "--fail", f"{node.ipv4}:{ports[get['port']]}{get['path']}")
        wait_until(lambda curl=curl: outside.run(*curl, check=False).returncode == 0, probe)
    ctl = (BIN_DIR / "weftctl", "--gateway", f"{node.ipv4}:{ports['grpc']}")
    admin = {"WEFT_CONFIG": str(testbed.pki.contexts)}
    assert "default" not in outside.run(*ctl, "list", "fabrics", env=admin).stdout


def test_a_large_budget_does_not_let_regions_outgrow_the_memory(testbed):
    gateway = testbed.gateway("--region-budget", "32TiB")
    refused = gateway.ctl(
        "create", "region", "default/default/r", "--size", "16TiB", "--dry-run", check=False
    )
    assert refused.returncode != 0
    assert "memory limit" in refused.stderr
