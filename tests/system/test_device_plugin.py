"""`weftd device-plugin` between a stand-in for the kubelet and a real gateway."""

import contextlib
import os
import re
import shutil
import signal
import threading

import grpc
import pytest

from support import BIN_DIR, BUILD_DIR, LOCAL, ROOT, TIMEOUT, Metrics, wait_until
from support.attach_client import COUNTERS_OFFSET, Code, Mode
from support.kubelet import RESOURCE, Kubelet, Plugin
from support.traffic import start_traffic

GATEWAY_USER = 65532


@pytest.fixture
def kubelet(testbed):
    kubelet = Kubelet(testbed.directory / "kubelet")
    yield kubelet
    kubelet.stop()


@pytest.fixture
def plugin(testbed, kubelet):
    """Not yet started. Its sockets' paths are too long for sockaddr_un."""
    return Plugin(testbed, kubelet, testbed.directory / f"pods-{'x' * 100}")


@pytest.fixture
def node(testbed, kubelet, plugin):
    """node(slots) starts all three, the gateway first, and returns the gateway."""

    def start(slots=8):
        gateway = testbed.gateway("--pod-dir", plugin.pod_dir)
        kubelet.start()
        plugin.start("--slots", slots)
        kubelet.await_plugin()
        return gateway

    return start


@pytest.fixture
def attach(connect):
    """attach(container, "e") is a program in the container, with that endpoint open."""

    def attach(container, endpoint=None, domain="default/default"):
        wait_until(container.socket.exists, "the gateway to listen")
        with contextlib.chdir(container.host_path):
            client = connect(None, domain, path=container.socket.name)
        if endpoint:
            client.open(endpoint)
        return client

    return attach


def pods_of(gateway):
    """Each endpoint's "NAMESPACE/NAME", or None."""
    return {
        each["name"].split("/")[-1]: "{namespace}/{name}".format(**each["pod"])
        if "pod" in each
        else None
        for each in gateway.ctl_json("list", "endpoints")
    }


def await_pods(gateway, **expected):
    wait_until(lambda: pods_of(gateway) == expected, f"the endpoints' pods to be {expected}")


def await_lookup(kubelet):
    """Returns once the plugin has taken in an answer about the pods as they now are."""
    begun = kubelet.lists
    wait_until(lambda: kubelet.lists >= begun + 3, "lookups")


def test_it_registers_and_allocates_with_no_gateway(testbed, kubelet, plugin, attach):
    plugin.start("--slots", 3)
    assert (plugin.http_get("/healthz")[0], plugin.http_get("/readyz")[0]) == (200, 503)
    kubelet.start()
    kubelet.await_plugin()
    wait_until(lambda: plugin.http_get("/readyz")[0] == 200, "readiness")
    assert kubelet.registrations == [
        {"version": "v1beta1", "resource": RESOURCE, "pre_start": False, "prefers": True}
    ]
    assert list(kubelet.health.values()) == ["Healthy"] * 3

    (a,), (b,) = kubelet.admit("ml/a"), kubelet.admit("ml/b")
    assert a.env == {"WEFT_SOCKET": "/run/weft/weft.sock"}
    assert a.read_only
    assert a.host_path != b.host_path
    assert list(a.host_path.iterdir()) == []
    assert (plugin.metric("registered"), plugin.metric("allocations_total")) == (1, 2)
    manual = (ROOT / "docs/reference/metrics.md").read_text().split("\n## The device plugin")[1]
    documented = re.findall(r"^\| `(weft_\w+)`", manual.split("\n## ")[0], re.M)
    assert set(documented) == Metrics(plugin.http_get("/metrics")[1]).names()

    gateway = testbed.gateway("--pod-dir", plugin.pod_dir)
    attach(a, "a"), attach(b, "b")
    await_pods(gateway, a="ml/a", b="ml/b")


@pytest.mark.parametrize("event", ["restart", "restart-keeping-sockets", "socket-lost", "hang-up"])
def test_it_registers_again(node, kubelet, plugin, attach, event):
    gateway = node()
    attach(*kubelet.admit("ml/before"), "before")
    if event == "socket-lost":
        (kubelet.directory / "device-plugins/weft.sock").unlink()
    elif event == "hang-up":
        kubelet.disconnect()
    else:
        kubelet.stop()
        wait_until(lambda: plugin.http_get("/readyz")[0] == 503, "the plugin to notice")
        kubelet.start(remove_sockets=event == "restart")
    kubelet.await_plugin(registrations=2)
    attach(*kubelet.admit("ml/after"), "after")
    await_pods(gateway, before="ml/before", after="ml/after")
    wait_until(lambda: plugin.http_get("/readyz")[0] == 200, "readiness")


def test_a_refused_registration_is_logged_and_tried_again(kubelet, plugin):
    kubelet.refusal = "the name is taken"
    kubelet.start()
    plugin.start("--resource-name", "example.com/fabric")
    wait_until(lambda: "the name is taken" in plugin.process.log(), "a warning")
    assert plugin.http_get("/readyz")[0] == 503
    kubelet.refusal = ""
    kubelet.await_plugin()
    assert kubelet.registrations[0]["resource"] == "example.com/fabric"


def test_the_api_the_tables_and_the_metrics_name_the_pod(node, kubelet, attach, connect):
    gateway = node()
    attach(*kubelet.admit("ml/trainer-0"), "inside")
    connect(gateway).open("outside")
    await_pods(gateway, inside="ml/trainer-0", outside=None)

    rates = {row["name"].split("/")[-1]: row for row in gateway.ctl_json("top", "-i", "10ms")}
    assert rates["inside"]["pod"] == {"namespace": "ml", "name": "trainer-0"}
    assert "pod" not in rates["outside"]
    for command in (["list", "endpoints"], ["top", "-i", "10ms"]):
        lines = gateway.ctl(*command).stdout.splitlines()
        header, *rows = (re.split("  +", line) for line in lines)
        shown = {row[0]: [row[header.index(key)] for key in ("NAMESPACE", "POD")] for row in rows}
        assert shown["default/default/inside"] == ["ml", "trainer-0"]
        assert shown["default/default/outside"] == ["-", "-"]
    series = [s.labels for s in gateway.metrics().samples if s.name.startswith("weft_endpoint_")]
    assert {(each["endpoint"], each["namespace"], each["pod"]) for each in series} == {
        ("inside", "ml", "trainer-0"),
        ("outside", "", ""),
    }


def test_a_pod_still_needs_the_token(testbed, node, kubelet, attach):
    gateway = node()
    (testbed.directory / "token").write_text("0123456789abcdef")
    gateway.ctl("create", "domain", "default/d", "--attach-token-file", testbed.directory / "token")
    client = attach(*kubelet.admit("ml/a"), domain=None)
    assert client.hello("default/d").code == Code.PERMISSION_DENIED
    client.hello("default/d", token="0123456789abcdef").ok()


def test_init_containers_several_containers_and_several_devices(node, kubelet, plugin, attach):
    gateway = node()
    init, first, second = kubelet.admit("ml/a", counts=(1, 3), init=1)
    (only_init,) = kubelet.admit("ml/b", counts=(), init=1)
    assert first.host_path != second.host_path
    attach(init, "init"), attach(first, "first"), attach(second, "second"), attach(only_init, "b")
    await_pods(gateway, init="ml/a", first="ml/a", second="ml/a", b=None)
    assert plugin.metric("unnamed_allocations") == 1


@pytest.mark.parametrize("known", [True, False], ids=["named", "never-listed"])
def test_a_reused_slot_mixes_no_pods_up(node, kubelet, attach, known):
    gateway = node(slots=1)
    (old,) = kubelet.admit("ml/old") if known else kubelet.admit("ml/old", counts=(), init=1)
    old_name = "ml/old" if known else None
    attach(old, "old")
    await_pods(gateway, old=old_name)

    del kubelet.pods["ml/old"]
    (new,) = kubelet.admit("web/new")
    assert new.devices == old.devices
    attach(new, "new"), attach(old, "survivor")
    await_pods(gateway, old=old_name, survivor=old_name, new="web/new")


def test_a_late_answer_does_not_name_the_slots_next_pod(node, kubelet, attach):
    gateway = node(slots=1)
    stalled, released = threading.Event(), threading.Event()

    def stall(context):
        stalled.set()
        released.wait(TIMEOUT)

    kubelet.pods["ml/old"] = [list(kubelet.health)]
    kubelet.on_list = stall
    old = kubelet.allocate(list(kubelet.health))
    assert stalled.wait(TIMEOUT)
    del kubelet.pods["ml/old"]
    (new,) = kubelet.admit("web/new")
    attach(old, "old"), attach(new, "new")
    assert pods_of(gateway) == {"old": None, "new": None}
    released.set()
    await_pods(gateway, old=None, new="web/new")


def test_an_ambiguous_or_malformed_answer_names_nobody(node, kubelet, attach):
    gateway = node()
    shared, odd = sorted(kubelet.health)[:2]
    kubelet.pods = {"ml/ended": [[shared]], "ml/a": [[shared]], 'ml/x"} 1\n': [[odd]]}
    attach(kubelet.allocate([shared]), "a"), attach(kubelet.allocate([odd]), "odd")
    await_lookup(kubelet)
    assert pods_of(gateway) == {"a": None, "odd": None}
    del kubelet.pods["ml/ended"]
    await_pods(gateway, a="ml/a", odd=None)


def test_programs_attach_while_the_lookup_is_down(node, kubelet, plugin, attach):
    gateway = node()
    kubelet.on_list = lambda context: context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "too fast")
    attach(*kubelet.admit("ml/a"), "a")
    wait_until(lambda: plugin.metric("lookup_failing"), "the failure to show")
    assert "too fast" in plugin.process.log()
    wait_until(lambda: plugin.http_get("/readyz")[0] == 200, "the plugin to be ready all the same")
    assert pods_of(gateway) == {"a": None}
    kubelet.on_list = lambda context: None
    await_pods(gateway, a="ml/a")
    wait_until(lambda: not plugin.metric("lookup_failing"), "the recovery to show")


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_pods_outlast_restarts_of_both(node, kubelet, plugin, attach, how):
    gateway = node(slots=2)
    (a,) = kubelet.admit("ml/a")
    client = attach(a)
    uplink = client.memory()
    endpoint = client.open("a", uplink)
    await_pods(gateway, a="ml/a")
    kubelet.on_list = lambda context: context.abort(grpc.StatusCode.UNAVAILABLE, "down")
    (b,) = kubelet.admit("ml/b")
    inode = a.host_path.stat().st_ino

    plugin.process.send_signal(how)
    assert plugin.process.wait() == (0 if how == signal.SIGTERM else -how)
    gateway.restart(how)
    assert pods_of(gateway) == {"a": "ml/a"}  # Though only reserved.
    resumed = attach(a, domain=None)
    resumed.hello(ticket=client.ticket).ok()
    resumed.open("a", uplink, Mode.RESUME, endpoint)
    attach(a, "a2"), attach(b, "b")
    assert pods_of(gateway) == {"a": "ml/a", "a2": "ml/a", "b": None}

    kubelet.on_list = lambda context: None
    plugin.start()
    kubelet.await_plugin(registrations=2)
    await_pods(gateway, a="ml/a", a2="ml/a", b="ml/b")
    assert a.host_path.stat().st_ino == inode


def test_a_program_that_starts_before_the_gateway_waits_for_it(testbed, node, kubelet):
    gateway = node()
    gateway.stop()
    (a,) = kubelet.admit("ml/a")
    in_pod = LOCAL.within("env", f"WEFT_SOCKET={a.socket}")
    program = testbed.exercise(gateway, "hold", host=in_pod, name="e")
    wait_until(lambda: len(os.listdir(f"/proc/{program.pid}/task")) > 1, "it to try attaching")
    gateway.start()
    program.expect("ready")
    await_pods(gateway, e="ml/a")


def test_a_ticket_does_not_carry_its_pod_elsewhere(node, kubelet, attach):
    gateway = node()
    (a,), (b,) = kubelet.admit("ml/a"), kubelet.admit("ml/b")
    client = attach(a, "e")
    attach(b, "b")
    await_pods(gateway, e="ml/a", b="ml/b")
    gateway.restart()
    attach(b, domain=None).hello(ticket=client.ticket).ok()
    assert pods_of(gateway)["e"] == "ml/b"


def test_a_provisioned_endpoints_counters_stay_with_their_pod(node, kubelet, attach):
    gateway = node()
    gateway.ctl("create", "endpoint", "default/default/e")
    containers = {pod: kubelet.admit(f"ml/{pod}")[0] for pod in "ab"}

    def bytes_by_pod():
        return {
            s.labels["pod"]: s.value for s in gateway.metrics().select("weft_endpoint_bytes_total")
        }

    for pod, sent, total in [("a", 100, 100), ("a", 20, 120), ("b", 3, 3), ("a", 4, 4)]:
        client = attach(containers[pod])
        uplink = client.memory()
        endpoint = client.open("e", uplink, Mode.PROVISIONED)
        os.pwrite(uplink, sent.to_bytes(8, "little"), COUNTERS_OFFSET + 8)
        await_pods(gateway, e=f"ml/{pod}")
        assert bytes_by_pod() == {pod: total}
        client.close_endpoint(endpoint).ok()
        assert pods_of(gateway) == {"e": None}
        assert bytes_by_pod() == {pod: total}
    assert gateway.metrics().total("weft_domain_bytes_total") == 127


def test_directories_are_bounded_and_a_live_pods_stays(node, kubelet, plugin, attach):
    gateway = node(slots=3)
    (lasting,) = kubelet.admit("ml/lasting")
    wait_until(lambda: plugin.metric("unnamed_allocations") == 0, "the lookup")
    jobs = []
    for number in range(20):
        jobs += kubelet.admit(f"ml/job-{number}")
        attach(jobs[-1]).close()
        del kubelet.pods[f"ml/job-{number}"]
    assert jobs[-1].devices != jobs[-2].devices
    kept = {path for path in lasting.host_path.parent.iterdir() if path.is_dir()}
    assert kept == {each.host_path for each in [lasting, *jobs[-5:]]}

    def listeners():
        with open(f"/proc/{gateway.process.pid}/net/unix") as table:
            listening = {f"socket:[{row[6]}]" for row in map(str.split, table) if row[3][3] == "1"}
        listing = LOCAL.run("ls", "-l", f"/proc/{gateway.process.pid}/fd", check=False).stdout
        return len(listening & set(listing.split()))

    wait_until(lambda: listeners() == len(kept) + 1, "the gateway to drop the removed sockets")
    attach(lasting, "e")
    await_pods(gateway, e="ml/lasting")


def test_a_directory_that_the_runtime_makes_again_is_adopted(node, kubelet, plugin, attach):
    gateway = node()
    (a,) = kubelet.admit("ml/a")
    plugin.process.kill()
    gateway.kill()
    shutil.rmtree(plugin.pod_dir)
    plugin.start()
    a.host_path.mkdir(mode=0o755)
    gateway.start()
    attach(a, "a")
    await_pods(gateway, a="ml/a")
    assert a.host_path.stat().st_mode & 0o777 == 0o775


def test_hundreds_of_pods_cost_no_threads(node, kubelet, attach):
    gateway = node(slots=300)
    pods = {f"e{number}": f"ml/p{number}" for number in range(300)}
    containers = {name: kubelet.admit(pod)[0] for name, pod in pods.items()}
    gateway.restart()
    assert len(os.listdir(f"/proc/{gateway.process.pid}/task")) < 100
    assert all(container.socket.is_socket() for container in containers.values())
    some = list(pods)[::13]
    for name in some:
        attach(containers[name], name)
    await_pods(gateway, **{name: pods[name] for name in some})


def test_bad_requests_and_a_second_plugin_change_nothing(node, kubelet, plugin):
    node()
    for devices in ([], ["slot-8"], ["slot-0", "../slot-1"]):
        with pytest.raises(grpc.RpcError) as caught:
            kubelet.allocate(devices)
        assert caught.value.code() == grpc.StatusCode.INVALID_ARGUMENT
    assert list(plugin.pod_dir.rglob("slot*")) == []
    second = LOCAL.run(*plugin.command, "--metrics-listen", "127.0.0.1:0", check=False)
    assert (second.returncode, "another device plugin" in second.stderr) == (1, True)
    assert kubelet.admit("ml/a")
    assert len(kubelet.registrations) == 1


def test_bad_flags_are_refused(testbed, plugin):
    for flag, value, status, reason in [
        ("--slots", "0", 2, "give 1 to 4096"),
        ("--slots", "-1", 2, "give 1 to 4096"),
        ("--resource-name", "socket", 2, "DOMAIN/NAME"),
        ("--resource-name", "kubernetes.io/socket", 2, "DOMAIN/NAME"),
        ("--pod-dir", "", 2, "absolute path"),
        ("--kubelet-dir", testbed.directory / ("x" * 90), 2, "107 bytes"),
        ("--kubelet-dir", testbed.directory / "missing", 1, "No such file"),
        ("--log-level", "loud", 2, "--log-level"),
        ("--listen", "127.0.0.1:0", 2, "--listen"),
    ]:
        result = LOCAL.run(*plugin.command, flag, value, check=False)
        assert (result.returncode, reason in result.stderr) == (status, True), result.stderr
    assert not plugin.pod_dir.exists()
    assert "--slots" in LOCAL.run(BIN_DIR / "weftd", "device-plugin", "--help").stdout


@pytest.fixture
def sandbox(tool):
    """sandbox(user, group, *mounts) is a host with no capabilities, which sees only those."""
    if os.geteuid() != 0:
        pytest.skip("only root can run programs as other users")

    def make(user, group, *options):
        host = LOCAL.within(
            *(tool("bwrap"), "--ro-bind", "/usr", "/usr", "--symlink", "usr/bin", "/bin"),
            *("--symlink", "usr/lib", "/lib", "--symlink", "usr/lib64", "/lib64"),
            *("--dir", BUILD_DIR, "--ro-bind", BUILD_DIR, BUILD_DIR),
            *("--setenv", "LD_LIBRARY_PATH", BUILD_DIR / "lib", "--proc", "/proc", "--dev", "/dev"),
            *options,
        )
        if (probe := host.run("true", check=False)).returncode != 0:
            pytest.skip(f"cannot make namespaces here: {probe.stderr.strip()}")
        identity = (f"--reuid={user}", f"--regid={group}", "--clear-groups")
        host = host.within("setpriv", *identity, "--bounding-set=-all", "--inh-caps=-all")
        assert "CapEff:\t0000000000000000" in host.run("cat", "/proc/self/status").stdout
        return host

    return make


def test_restricted_pods_with_the_real_users_and_mounts(testbed, kubelet, plugin, sandbox, seed):
    testbed.directory.chmod(0o755)
    plugin.pod_dir.mkdir(mode=0o755)
    on_node = ("--dir", testbed.directory, "--bind", testbed.directory, testbed.directory)
    kubelet.start()
    plugin.start(host=sandbox(0, GATEWAY_USER, *on_node))
    as_gateway = sandbox(GATEWAY_USER, GATEWAY_USER, *on_node)
    gateway = testbed.gateway("--pod-dir", plugin.pod_dir, host=as_gateway, start=False)
    gateway.state_dir.mkdir()
    os.chown(gateway.state_dir, GATEWAY_USER, GATEWAY_USER)
    gateway.start()
    kubelet.await_plugin()

    def pod(container, user):
        wait_until(container.socket.exists, "the gateway to listen")
        inside = container.container_path
        options = ["--dir", inside, "--ro-bind", container.host_path, inside]
        options += ["--unshare-pid", "--unshare-net", "--unshare-uts", "--hostname", "forged"]
        claims = dict.fromkeys(("HOSTNAME", "POD_NAME", "POD_NAMESPACE", "WEFT_POD"), "forged")
        for name, value in (container.env | claims).items():
            options += ["--setenv", name, value]
        return sandbox(user, user, *options)

    (a,), (b,) = kubelet.admit("ml/a"), kubelet.admit("web/b")
    hosts = pod(a, 61001), pod(b, GATEWAY_USER)
    traffic = start_traffic(testbed, "small", gateway, gateway, seed, hosts=hosts)
    expected = {f"{traffic.name}-active": "ml/a", f"{traffic.name}-passive": "web/b"}
    traffic.active.expect_progress()
    await_pods(gateway, **expected)
    gateway.restart()
    wait_until(lambda: gateway.metrics().total("weft_endpoint_bytes_total", pod="a"), "a's return")
    assert pods_of(gateway) == expected
    traffic.stop()

    for host in hosts:
        assert host.run("ls", "-A", "/run/weft", "/run/weft/..").stdout.split() == [
            *("/run/weft:", "weft.sock", "/run/weft/..:", "weft")
        ]
        assert host.run("rm", "/run/weft/weft.sock", check=False).returncode != 0
    assert sandbox(61001, 61001, *on_node).run("stat", b.socket, check=False).returncode != 0
    pod_file = a.host_path.with_name(f"{a.host_path.name}.pod")
    assert as_gateway.run("cat", pod_file).stdout == "ml/a\n"
    for change in ("touch", "rm"):
        assert as_gateway.run(change, pod_file, check=False).returncode != 0
