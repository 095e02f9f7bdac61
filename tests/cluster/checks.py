"""The life of a release on two nodes. Each step leaves what the next one needs."""

import hashlib
import json
import random
import re
from collections.abc import Callable, Iterator

from support import Testbed

from . import images, tenants
from .control_plane import Client
from .nodes import NODES, Node
from .prometheus import Prometheus
from .release import PORT, SCRAPER_SECRET, SERVICE, Release
from .tenants import Tenant
from .tools import Object, eventually, package, render

_RESOURCE = "weft.dev/socket"
_ADDRESSES = {f"{node.address}:{PORT}" for node in NODES}
# Leaves the emulated nodes time for their kubelets.
_MAX_GAP_US = 1_000_000
_REGION = "ml/train/weights"


def _expect(actual: object, expected: object, what: str) -> None:
    if actual != expected:
        raise RuntimeError(f"{what}: expected {expected!r}, got {actual!r}")


class Checks:
    """Each step yields a line for each thing that it has checked."""

    def __init__(self, testbed: Testbed, client: Client, seed: int) -> None:
        self._testbed = testbed
        self._client = client
        self._seed = seed
        self._release = Release(client, testbed.directory)
        self._weights = random.Random(seed).randbytes(300_000)
        first, second = NODES
        # By the transport that each pair must use. The chart makes one domain, weftctl the other.
        self._pairs = {
            "shm": (
                Tenant(client, "near-ping", first, "ml/train"),
                Tenant(client, "near-pong", first, "ml/train"),
            ),
            "udp": (
                Tenant(client, "far-ping", first, "ml/manual"),
                Tenant(client, "far-pong", second, "ml/manual"),
            ),
        }
        self._tenants = [tenant for pair in self._pairs.values() for tenant in pair]

    def run(self) -> Iterator[str]:
        yield from self._install()
        yield from self._provision()
        yield from self._start_traffic()
        yield from self._name_pods()
        prometheus = self._start_prometheus()
        yield from self._scrape(prometheus)
        yield from self._change_values()
        yield from self._break_manifest(prometheus)
        yield from self._roll()
        yield from self._restart_kubelet()
        yield from self._stop_traffic()
        yield from self._split_off_a_pool()

    def _install(self) -> Iterator[str]:
        self._release.install()
        for node in NODES:
            found = json.loads(self._release.ctl(node, "get", "node", "--output=json").stdout)
            _expect(found["advertised_address"], f"{node.address}:{PORT}", "the advertised address")
            self._await_slots(node)
        yield "the chart installs on two nodes: each gateway advertises its node's IP"
        for node in NODES:
            self._expect_unprivileged(node, "gateway", "65532")
            self._expect_unprivileged(node, "device-plugin", "0")
        yield "gateways run as user 65532 and plugins as user 0, with no capabilities"

    def _provision(self) -> Iterator[str]:
        _expect(self._domains(), dict.fromkeys(_ADDRESSES, {"train"}), "the domains")
        yield "the fabric and the domain in the values are on both gateways"
        token = self._testbed.directory / "token"
        token.write_text(self._release.token)
        self._release.ctl_all("create", "domain", "ml/manual", f"--attach-token-file={token}")
        _expect(self._domains(), dict.fromkeys(_ADDRESSES, {"train", "manual"}), "the domains")
        self._release.ctl(NODES[0], "put", "-", _REGION, input=self._weights, text=False)
        yield f"a remote weftctl provisions over TLS, on both gateways at once through {SERVICE}"
        _expect(self._viewer_status(NODES[0]), 8, "weftctl's status for a user who is not listed")
        yield "a user who is not in the values is refused"
        # A first handshake can outlast its deadline on an emulated node that is starting pods.
        ping = ("ping", f"{NODES[1].address}:{PORT}", "--fabric=ml", "--count=1")
        eventually(
            lambda: self._release.ctl(NODES[0], *ping, check=False).returncode == 0, "a ping"
        )
        yield "the gateways reach each other, with the fabric's secret from a Secret"

    def _start_traffic(self) -> Iterator[str]:
        tenants.prepare_namespace(self._client, self._release.token)
        pod = self._tenants[0].manifest()
        pod["spec"]["volumes"].append({"name": "host", "hostPath": {"path": "/run/weft"}})
        create = ("create", "--namespace", tenants.NAMESPACE, "--filename=-")
        refusal = self._client.kubectl(*create, input=json.dumps(pod), check=False).stderr
        _expect('violates PodSecurity "restricted' in refusal, True, f"a refusal in {refusal!r}")
        yield "the tenants' namespace is restricted: it refuses a pod with a hostPath"
        common = (f"--seed={self._seed}", f"--max_gap_us={_MAX_GAP_US}", "--max_size=32768")
        for _, pong in self._pairs.values():
            pong.create("pong", *common)
        for ping, pong in self._pairs.values():
            pong.expect("ready")
            peer = f"{pong.node.address}:{PORT}/{pong.domain}/{pong.endpoint}"
            ping.create("ping", f"--peer={peer}", *common)
        for ping, pong in self._pairs.values():
            ping.expect_progress()
            yield f"restricted pods exchange verified messages: {ping.node.name}, {pong.node.name}"

    def _name_pods(self) -> Iterator[str]:
        for tenant in self._tenants:
            self._await_named(tenant)
        yield "endpoints name their pods in the API"
        sources = set()
        for tenant in self._tenants:
            mounts = self._proc(tenant.node, tenant.status()["containerID"], "mountinfo")
            ((source, mode),) = re.findall(r" (\S+) /run/weft (r[ow])\b", mounts)
            _expect(mode, "ro", f"the mode of the socket directory of {tenant.name}")
            sources.add((tenant.node, source))
        _expect(len(sources), len(self._tenants), "the number of socket directories")
        yield "each pod has a read-only socket directory of its own"

    def _start_prometheus(self) -> Prometheus:
        # Only rendered: the cluster has no Operator, and so none of its resource types.
        monitor = {"enabled": True, "tokenSecret": SCRAPER_SECRET}
        parts = {"podMonitor": monitor, "prometheusRule": {"enabled": True}}
        rendered = render(self._release.values | parts, self._release.chart)
        return Prometheus(self._testbed, self._client, rendered)

    def _scrape(self, prometheus: Prometheus) -> Iterator[str]:
        self._await_all_nodes(prometheus, 'up{job="weft"} == 1')
        _expect(len(prometheus.query("up")), len(NODES), "the number of targets")
        yield "Prometheus finds both gateways by the chart's PodMonitor"
        expected = {
            (tenant.node.name, tenants.NAMESPACE, tenant.name, tenant.endpoint, transport)
            for transport, pair in self._pairs.items()
            for tenant in pair
        }
        labels = ("node", "namespace", "pod", "endpoint", "transport")

        def all_rise() -> bool:
            rising = prometheus.query('increase(weft_endpoint_bytes_total{op="send"}[1m]) > 0')
            return expected <= {tuple(map(each.labels.get, labels)) for each in rising}

        eventually(all_rise, f"Prometheus to show rising counters for {expected}")
        yield "Prometheus shows the four pods' counters rising, by namespace, pod and endpoint"

    def _change_values(self) -> Iterator[str]:
        before = self._containers()
        fabric = self._release.values["fabrics"]["ml"]
        fabric["quota"] = {"maxEndpoints": 100}
        fabric["domains"]["eval"] = {"token": self._release.token[::-1]}
        digest = hashlib.sha256(self._release.pki.token("viewer").encode()).hexdigest()
        self._release.values["users"].append({"name": "v", "role": "viewer", "tokenSha256": digest})
        self._release.upgrade()
        domains = dict.fromkeys(_ADDRESSES, {"train", "manual", "eval"})
        eventually(lambda: self._domains() == domains, "the new domain")
        _expect(self._quotas(), {100}, "the fabric's quota")
        self._on_all_nodes(lambda node: self._viewer_status(node) == 0, "the new user")
        _expect(self._containers(), before, "the containers")
        yield "a new domain, quota and user in the values reach both gateways with no restart"

    def _break_manifest(self, prometheus: Prometheus) -> Iterator[str]:
        before, domains = self._containers(), self._domains()
        fabric = self._release.values["fabrics"]["ml"]
        fabric["quota"] = {"maxEndpoints": 50}
        fabric["domains"]["eval"] = {"tokenKey": "not-in-the-secret"}
        self._release.upgrade()
        self._on_all_nodes(
            lambda node: (
                "not-in-the-secret"
                in self._release.ctl(node, "get", "node", "--output=yaml").stdout
            ),
            "the error",
        )
        self._await_all_nodes(prometheus, "weft_desired_state_failing == 1")
        self._await_all_nodes(prometheus, 'ALERTS{alertname="WeftDesiredStateNotApplied"}')
        _expect((self._quotas(), self._domains()), ({100}, domains), "the quota and the domains")
        self._expect_traffic()
        yield "a bad manifest leaves the last good state, shows in the metric and starts the alert"
        del fabric["domains"]["eval"]
        self._release.upgrade()
        self._await_all_nodes(prometheus, "weft_desired_state_failing == 0")
        domains = dict.fromkeys(_ADDRESSES, {"train", "manual"})
        _expect((self._quotas(), self._domains()), ({50}, domains), "the quota and the domains")
        _expect(self._containers(), before, "the containers")
        yield "a mended manifest is applied, and the domain that it drops is deleted"

    def _roll(self) -> Iterator[str]:
        release = self._release
        gateways, plugins = self._containers()
        programs = [tenant.status()["containerID"] for tenant in self._tenants]
        before = self._expect_traffic()
        release.chart = package(self._testbed.directory, "2.0.0", images.TAGS[1])
        release.values["gateway"]["memlock"] = "unlimited"
        release.upgrade()
        used = [pod["spec"]["containers"][0]["image"] for pod in release.pods("gateway").values()]
        _expect(used, [f"{images.GATEWAY}:{images.TAGS[1]}"] * len(NODES), "the gateways' images")
        _expect(gateways & release.containers("gateway"), set(), "the gateways that stayed")
        during = self._expect_traffic() - before
        after = [tenant.status()["containerID"] for tenant in self._tenants]
        _expect(after, programs, "the tenants' containers")
        for node in NODES:
            _expect(release.metrics(node).total("weft_domain_errors_total"), 0, "the errors")
        yield f"a rolling update under {during} round trips fails none and restarts no tenant pod"
        _expect(release.containers("device-plugin"), plugins, "the plugins' containers")
        yield "the new chart version and gateway image leave the device plugins running"
        kept = release.ctl(NODES[0], "cat", _REGION, text=False).stdout
        _expect(kept == self._weights, True, "that the retained region kept its bytes")
        for tenant in self._tenants:
            self._await_named(tenant)
        yield "the new gateways have the retained region's bytes and the endpoints' pods"
        for node in NODES:
            self._expect_unprivileged(node, "gateway", "65532")
            limits = self._proc(node, self._container(node, "gateway"), "limits")
            _expect(re.findall(r"Max locked memory +(\S+)", limits), ["unlimited"], "memlock")
        yield "memlock: unlimited lifts the limit, and weftd still has no capabilities"

    def _restart_kubelet(self) -> Iterator[str]:
        node, before = NODES[1], self._containers()

        def kubelet() -> str:
            return node.run(self._client.host, "cat /run/kubelet.pid").strip()

        def registrations() -> int:
            script = f"grep -c 'registration request.*{_RESOURCE}' /var/log/kubelet.log"
            return int(node.run(self._client.host, script))

        old, so_far = kubelet(), registrations()
        node.run(self._client.host, f"kill {old}")
        eventually(lambda: kubelet() != old and registrations() > so_far, "a new registration")
        late = Tenant(self._client, "latecomer", node, "ml/train")
        late.create("hold")
        late.expect("ready")
        self._await_named(late)
        _expect(self._containers(), before, "the containers")
        self._expect_traffic()
        yield "the plugin registers again after a kubelet restart, and a new pod attaches by name"

    def _stop_traffic(self) -> Iterator[str]:
        for transport, (ping, pong) in self._pairs.items():
            ping.stop()
            sent, answered = ping.result(), pong.result()
            _expect(sent["transport"], transport, "the transport")
            for total in ("operations", "bytes"):
                _expect(answered[total], sent[total], f"the {total} of {pong.name}")
            yield (
                f"{ping.name} and {pong.name} end unrestarted, with {sent['operations']} round"
                f" trips and {sent['bytes']} bytes each way verified over {transport}"
            )

    def _split_off_a_pool(self) -> Iterator[str]:
        release, node = self._release, NODES[1]
        pool: Object = {"label": "kubernetes.io/hostname", "values": [node.name]}
        release.values["pools"] = {"huge": pool | {"gateway": {"hugePages": {"amount": "16Mi"}}}}
        release.upgrade()
        pods = release.pods("gateway")
        owners = {name: pod["metadata"]["ownerReferences"][0]["name"] for name, pod in pods.items()}
        expected = {NODES[0].name: "weft-gateway", node.name: "weft-gateway-huge"}
        _expect(owners, expected, "the nodes' DaemonSets")

        def free_pages() -> int:
            pool = "/sys/kernel/mm/hugepages/hugepages-2048kB"
            return int(node.run(self._client.host, f"cat {pool}/free_hugepages"))

        free = free_pages()
        release.ctl(NODES[0], "copy", _REGION, f"{node.address}:{PORT}/{_REGION}")
        _expect(free - free_pages(), 1, "the huge pages that the region took")
        yield "a pool gives one node a DaemonSet of its own, whose regions are on huge pages"

    def _await_slots(self, node: Node) -> None:
        eventually(
            lambda: _RESOURCE in self._client.get("node", node.name)["status"]["allocatable"],
            f"{node.name} to offer {_RESOURCE}",
        )

    def _await_named(self, tenant: Tenant) -> None:
        def pod() -> object:
            get = ("get", "endpoint", f"{tenant.domain}/{tenant.endpoint}", "--output=json")
            return json.loads(self._release.ctl(tenant.node, *get).stdout).get("pod")

        expected = {"namespace": tenants.NAMESPACE, "name": tenant.name}
        _expect(
            eventually(pod, f"the endpoint of {tenant.name} to name a pod"), expected, "its pod"
        )

    def _await_all_nodes(self, prometheus: Prometheus, query: str) -> None:
        self._on_all_nodes(
            lambda node: any(each.labels["node"] == node.name for each in prometheus.query(query)),
            query,
        )

    def _on_all_nodes(self, holds: Callable[[Node], bool], what: str) -> None:
        eventually(lambda: all(map(holds, NODES)), f"{what} on every node")

    def _expect_traffic(self) -> int:
        """Sees both pairs move, and returns their round trips so far."""
        return sum(ping.expect_progress() for ping, _ in self._pairs.values())

    def _expect_unprivileged(self, node: Node, component: str, user: str) -> None:
        status = self._proc(node, self._container(node, component), "status")
        found = re.findall(r"^(?:Uid|CapPrm|NoNewPrivs|Seccomp):\t(\w+)", status, re.M)
        _expect(found, [user, "0" * 16, "1", "2"], f"the privileges of the {component}")

    def _container(self, node: Node, component: str) -> str:
        (status,) = self._release.pods(component)[node.name]["status"]["containerStatuses"]
        return str(status["containerID"])

    def _containers(self) -> tuple[set[str], set[str]]:
        return self._release.containers("gateway"), self._release.containers("device-plugin")

    def _proc(self, node: Node, container: str, file: str) -> str:
        """A file in /proc of a container's first process."""
        bundle = f"/run/containerd/io.containerd.runtime.v2.task/k8s.io/{container.split('/')[-1]}"
        return node.run(self._client.host, f"cat /proc/$(cat {bundle}/init.pid)/{file}")

    def _domains(self) -> dict[str, set[str]]:
        return {
            gateway: {domain["name"].split("/")[-1] for domain in domains}
            for gateway, domains in self._release.ctl_all("list", "domains").items()
        }

    def _quotas(self) -> set[int]:
        fabrics = self._release.ctl_all("get", "fabric", "ml").values()
        return {fabric["quota"]["max_endpoints"] for fabric in fabrics}

    def _viewer_status(self, node: Node) -> int:
        listing = self._release.ctl(node, "--context=viewer", "list", "fabrics", check=False)
        return int(listing.returncode)
