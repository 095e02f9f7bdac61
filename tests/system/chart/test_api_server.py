"""A real Kubernetes API server, with no nodes, judges what the chart and the docs give it."""

import json

import pytest

from cluster.control_plane import start_control_plane
from cluster.tools import CHART, control_plane_unavailable, example
from support import ROOT, Testbed

CLAIM = {"mode": "claim", "count": 0, "adminAccess": True}
COMBINATIONS = [
    {},
    example("# values.yaml") | example("pools:") | {"dashboards": {"enabled": True}},
    {"gateway": {"efa": {"mode": "claim"}, "hostNetwork": False, "maxUnavailable": "10%"}},
    {"gateway": {"efa": CLAIM}, "network": {"ipv6": True, "nodes": ["fd00::/8"]}},
    {"devicePlugin": {"enabled": False}, "imagePullSecrets": [{"name": "registry"}]},
    {"fabrics": {"ML_1.x": {"secret": "s", "domains": {"A..b": {"token": "t" * 16}}}}},
]


@pytest.fixture(scope="module")
def client():
    if reason := control_plane_unavailable():
        pytest.skip(reason)
    with Testbed() as testbed:
        yield start_control_plane(testbed)


@pytest.mark.parametrize(
    "release", ["weft", "0.a-release-whose-name-is-as-long-as-helm-lets-it-be"]
)
def test_the_chart_installs_and_upgrades_through_every_combination(client, release):
    namespace = f"chart-{len(release)}"
    client.create_namespace(namespace, "privileged")
    client.kubectl("label", "namespace", namespace, "resource.kubernetes.io/admin-access=true")
    for values in COMBINATIONS:
        common = (release, CHART, "--namespace", namespace, "--values=-")
        client.helm("upgrade", "--install", *common, input=json.dumps(values))
        # Helm lets warnings pass, and a DaemonSet's pods meet checks that their template does not.
        strict = ("--namespace", namespace, "--dry-run=server", "--warnings-as-errors")
        for daemonset in client.get("daemonsets", "--namespace", namespace)["items"]:
            pod = daemonset["spec"]["template"] | {"apiVersion": "v1", "kind": "Pod"}
            pod["metadata"]["name"] = "trial"
            client.kubectl("create", *strict, "--filename=-", input=json.dumps(pod))


def test_the_plain_manifests_apply(client):
    client.kubectl("apply", "--warnings-as-errors", "--filename", ROOT / "deploy/weft.yaml")


def test_the_example_pod_is_restricted(client):
    pod = example("# pod.yaml")
    namespace = pod["metadata"]["namespace"]
    client.create_namespace(namespace, "restricted")
    client.create(pod, namespace=namespace)
    pod["metadata"]["name"] = "with-a-host-path"
    pod["spec"]["volumes"].append({"name": "socket", "hostPath": {"path": "/run/weft"}})
    with pytest.raises(RuntimeError, match='violates PodSecurity "restricted'):
        client.create(pod, namespace=namespace)
