"""What the chart renders, and which values it refuses."""

import base64
import json
import re
import tarfile

import pytest
import yaml

from cluster.tools import CHART, KUBERNETES, example, helm, of_kind, package, render
from support import LOCAL, ROOT, clean_environment

TOKEN = "0123456789abcdef"
OPTIONAL = {part: {"enabled": True} for part in ("podMonitor", "prometheusRule", "dashboards")}
EFA = "vpc.amazonaws.com/efa"


def templates(values, **options):
    daemonsets = of_kind(render(values, **options), "DaemonSet")
    return {name: each["spec"]["template"] for name, each in daemonsets.items()}


def gateway_pod(**gateway):
    return templates({"gateway": gateway})["weft-gateway"]["spec"]


def volume(pod, name):
    return next(each for each in pod["volumes"] if each["name"] == name)


def test_lint_has_no_complaint():
    everything = example("# values.yaml") | example("pools:") | OPTIONAL
    for values in ({}, everything | {"tls": {"certManager": {"enabled": True}}}):
        helm("lint", "--strict", CHART, "--values=-", input=json.dumps(values))


def test_the_plain_manifests_are_the_charts():
    path = f"{KUBERNETES}:{clean_environment()['PATH']}"
    rendered = LOCAL.run(ROOT / "deploy/render-manifests.sh", env={"PATH": path}).stdout
    assert rendered == (ROOT / "deploy/weft.yaml").read_text(), "run ./dev manifests"


def test_the_chart_has_the_projects_version():
    version = re.search(r"project\(Weft VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version


def fabric(**settings):
    return {"fabrics": {"ml": settings}}


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"gatway": {}}, "gatway"),
        ({"gateway": {"settings": {"linkRate": "25G"}}}, "do you mean 25Gbit/s or 25GB/s?"),
        (fabric(quota={"maxBytesPerSecond": "500Mb"}), "do you mean 500Mbit/s or 500MB/s?"),
        ({"gateway": {"efa": {"mode": "yes"}}}, "/gateway/efa/mode"),
        ({"gateway": {"efa": {"mode": "devicePlugin", "count": 0}}}, "efa.count must be at least"),
        ({"gateway": {"settings": {"insecure": True}}}, "insecure"),
        ({"gateway": {"regionBudget": "lots"}}, "/gateway/regionBudget"),
        ({"gateway": {"regionBudget": "4096Mi"}}, "must be below resources.limits.memory"),
        ({"gateway": {"regionBudget": "4.3G"}}, "must be below resources.limits.memory"),
        ({"gateway": {"maxUnavailable": 0}}, "/gateway/maxUnavailable"),
        ({"gateway": {"resources": {"limits": {"memory": "4GB"}}}}, "/limits/memory"),
        ({"network": {"nodes": []}}, "/network/nodes"),
        ({"network": {"nodes": ["10.0.0.0/8:7470"]}}, "/network/nodes/0"),
        ({"network": {"port": 443}}, "/network/port"),
        ({"network": {"port": 9470}}, "must differ"),
        ({"hostPaths": {"state": "weft"}}, "/hostPaths/state"),
        ({"devicePlugin": {"image": {"tag": ""}}}, "/devicePlugin/image/tag"),
        ({"tls": {"certManager": {"issuerRef": {"kind": "Issuer"}}}}, "issuerRef"),
        ({"fabrics": {"a/b": {}}}, "a/b"),
        (fabric(quota={"maxEndpoint": 1}), "maxEndpoint"),
        (fabric(quota={"maxRegisteredBytes": "big"}), "/quota/maxRegisteredBytes"),
        (fabric(peerTimeout=30), "/fabrics/ml/peerTimeout"),
        (fabric(secret="a", secretKey="b"), "/fabrics/ml"),
        (fabric(secretKey="../../tls/tls.key"), "/fabrics/ml/secretKey"),
        (fabric(domains={"train": {"token": "short"}}), "/domains/train/token"),
        ({"users": [{"name": "a", "role": "admin"}]}, "commonName"),
        ({"users": [{"name": "a", "role": "owner", "commonName": "a"}]}, "fabric"),
        ({"pools": {"p5": {"gateway": {}}}}, "label"),
        ({"pools": {"p": {"label": "a", "values": ["b"], "gateway": {"efa": 1}}}}, "/gateway/efa"),
    ],
)
def test_bad_values_are_refused_by_name(values, complaint):
    with pytest.raises(RuntimeError) as refusal:
        render(values)
    assert complaint in str(refusal.value).partition("Error:")[2]


@pytest.mark.parametrize("message", ["Fabric", "Domain", "Quota"])
def test_the_schema_has_every_setting_of_the_api(message):
    proto = (ROOT / "api/proto/weft/v1/resources.proto").read_text()
    body = re.search(rf"^message {message} {{(.*?)^}}", proto, re.M | re.S)[1]
    fields = set(re.findall(r"(\w+) = \d+;", body))
    fields -= {"name", "uid", "etag", "create_time", "update_time", "usage"}
    fields -= {"secret_set", "token_set", "managed_by"}
    schema = json.loads((CHART / "values.schema.json").read_text())
    keys = set(schema["definitions"][message.lower()]["properties"])
    keys -= {"secretKey", "tokenKey", "domains"}
    assert {re.sub("[A-Z]", r"_\g<0>", key).lower() for key in keys} == fields


def test_no_tenants_secret_is_needed_for_the_pod_to_start():
    for name in ("inline-secrets", "existing-secrets"):
        assert volume(gateway_pod(), name)["secret"]["optional"]


def test_desired_state_and_users_roll_nothing():
    domains = {"train": {"token": TOKEN}, "eval": {"tokenKey": "eval"}}
    users = [{"name": "a", "role": "admin", "commonName": "a"}]
    assert templates(fabric(secret="s", domains=domains) | {"users": users}) == templates({})


def test_the_plugin_does_not_roll_with_the_gateway(tmp_path):
    before = templates({})
    after = templates(
        {
            "image": {"repository": "elsewhere/weft", "pullPolicy": "Always"},
            "gateway": {"efa": {"mode": "claim"}, "tolerations": [], "podLabels": {"a": "b"}},
            "network": {"port": 7000, "metricsPort": 7001},
        },
        chart=package(tmp_path, "9.0.0", "9.0.0"),
    )
    assert after["weft-gateway"]["spec"]["containers"][0]["image"] == "elsewhere/weft:9.0.0"
    assert after["weft-device-plugin"] == before["weft-device-plugin"]


def test_a_new_chart_version_alone_rolls_nothing(tmp_path):
    pinned = {"image": {"tag": "1"}}
    assert templates(pinned, chart=package(tmp_path, "9.0.0", "9.0.0")) == templates(pinned)


@pytest.mark.parametrize(
    ("gateway", "added"),
    [
        ({}, []),
        ({"memlock": "unlimited"}, ["SYS_RESOURCE"]),
        ({"efa": {"mode": "devicePlugin"}}, ["SYS_RESOURCE"]),
        ({"efa": {"mode": "claim"}}, ["SYS_RESOURCE"]),
        ({"efa": {"mode": "claim"}, "memlock": "inherit"}, []),
    ],
)
def test_containers_have_the_least_privilege(gateway, added):
    found = {}
    for template in templates({"gateway": gateway}).values():
        pod = template["spec"]
        assert pod["automountServiceAccountToken"] is False
        for container in pod["containers"] + pod.get("initContainers", []):
            context = container["securityContext"]
            assert "privileged" not in context
            assert context["allowPrivilegeEscalation"] is False
            assert context["capabilities"]["drop"] == ["ALL"]
            found[container["name"]] = context["runAsUser"], context["capabilities"].get("add", [])
            if container["name"] == "weftd":
                assert ("--memlock=unlimited" in container.get("command", [])) == bool(added)
    assert found == {
        "weftd": (65532, added),
        "own-directories": (0, ["CHOWN"]),
        "device-plugin": (0, []),
    }


def test_by_default_nothing_optional_is_asked_for():
    objects = render({})
    assert {each["kind"] for each in objects} == {"ConfigMap", "DaemonSet", "Secret", "Service"}
    assert gateway_pod()["containers"][0]["resources"]["limits"] == {"memory": "4Gi"}


def test_efa_by_the_device_plugin():
    pod = gateway_pod(efa={"mode": "devicePlugin", "count": 4})
    assert pod["containers"][0]["resources"]["limits"] == {"memory": "4Gi", EFA: 4}
    assert "resourceClaims" not in pod


def test_efa_by_a_claim():
    names = set()
    for efa, expected in (
        ({"count": 2}, {"allocationMode": "ExactCount", "count": 2}),
        ({"count": 0, "adminAccess": True}, {"allocationMode": "All", "adminAccess": True}),
    ):
        objects = render({"gateway": {"efa": efa | {"mode": "claim"}}})
        ((name, claim),) = of_kind(objects, "ResourceClaimTemplate").items()
        (request,) = claim["spec"]["spec"]["devices"]["requests"]
        assert request["exactly"] == expected | {"deviceClassName": "efa.networking.k8s.aws"}
        pod = of_kind(objects, "DaemonSet")["weft-gateway"]["spec"]["template"]["spec"]
        assert pod["resourceClaims"] == [{"name": "efa", "resourceClaimTemplateName": name}]
        resources = pod["containers"][0]["resources"]
        assert resources["claims"] == [{"name": "efa"}] and EFA not in resources["limits"]
        names.add(name)
    assert len(names) == 2


def test_huge_pages_hold_the_retained_regions():
    pod = gateway_pod(hugePages={"amount": "8Gi", "pageSize": "1Gi"}, regionBudget="10Gi")
    assert pod["containers"][0]["resources"]["limits"]["hugepages-1Gi"] == "8Gi"
    assert volume(pod, "regions")["hostPath"]["path"] == "/dev/hugepages/weft"


def test_each_node_belongs_to_one_pool():
    pools = {
        "a": {"label": "type", "values": ["p4", "p5"], "gateway": {"efa": {"count": 0}}},
        "b": {"label": "zone", "values": ["z"], "gateway": {"hostNetwork": False}},
    }
    found = templates({"gateway": {"efa": {"mode": "claim", "count": 2}}, "pools": pools})
    del found["weft-device-plugin"]

    def takes(template, labels):
        affinity = template["spec"]["affinity"]["nodeAffinity"]
        (term,) = affinity["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
        return all(
            (labels.get(each["key"]) in each["values"]) == (each["operator"] == "In")
            for each in term["matchExpressions"]
        )

    for labels, owner in (
        ({}, "weft-gateway"),
        ({"type": "p5"}, "weft-gateway-a"),
        ({"type": "p4", "zone": "z"}, "weft-gateway-a"),
        ({"type": "m7", "zone": "z"}, "weft-gateway-b"),
    ):
        assert [name for name, template in found.items() if takes(template, labels)] == [owner]
    # A pool's 0 and false override too, and stay in that pool.
    digests = {
        name: template["spec"]["resourceClaims"][0]["resourceClaimTemplateName"][-8:]
        for name, template in found.items()
    }
    assert digests["weft-gateway"] == digests["weft-gateway-b"] != digests["weft-gateway-a"]
    assert [name for name in found if "hostNetwork" not in found[name]["spec"]] == [
        "weft-gateway-b"
    ]


def test_without_the_plugin():
    objects = render({"devicePlugin": {"enabled": False}, "podMonitor": {"enabled": True}})
    assert "device-plugin" not in json.dumps(objects) and "weft-pods" not in json.dumps(objects)


def test_cert_manager_with_the_charts_own_ca():
    objects = render({"tls": {"certManager": {"enabled": True}, "secretName": "mine"}})
    issuers, certificates = of_kind(objects, "Issuer"), of_kind(objects, "Certificate")
    gateway, ca = certificates["weft-gateway"]["spec"], certificates["weft-ca"]["spec"]
    assert gateway["dnsNames"] == ["weft-gateway", "weft.weft.svc"]
    assert {"server auth", "client auth"} <= set(gateway["usages"])
    assert issuers[gateway["issuerRef"]["name"]]["spec"] == {"ca": {"secretName": ca["secretName"]}}
    assert ca["isCA"] and issuers[ca["issuerRef"]["name"]]["spec"] == {"selfSigned": {}}
    pod = of_kind(objects, "DaemonSet")["weft-gateway"]["spec"]["template"]["spec"]
    assert volume(pod, "tls")["secret"]["secretName"] == gateway["secretName"] == "mine"


def test_cert_manager_with_a_given_issuer():
    issuer = {"kind": "ClusterIssuer", "name": "ours"}
    objects = render({"tls": {"certManager": {"enabled": True, "issuerRef": issuer}}})
    (certificate,) = of_kind(objects, "Certificate").values()
    assert certificate["spec"]["issuerRef"] == issuer and not of_kind(objects, "Issuer")


def test_monitors_and_the_service_select_their_own_pods():
    objects = render(OPTIONAL | example("pools:"))
    labels = {
        name: each["spec"]["template"]["metadata"]["labels"]
        for name, each in of_kind(objects, "DaemonSet").items()
    }

    def selected(selector):
        return {name for name in labels if selector.items() <= labels[name].items()}

    gateways = {"weft-gateway", "weft-gateway-p5"}
    service = of_kind(objects, "Service")["weft"]["spec"]
    assert service["clusterIP"] == "None" and selected(service["selector"]) == gateways
    jobs = {}
    for monitor in of_kind(objects, "PodMonitor").values():
        (endpoint,) = monitor["spec"]["podMetricsEndpoints"]
        assert endpoint["honorLabels"] is True
        job = endpoint["relabelings"][0]["replacement"]
        jobs[job] = selected(monitor["spec"]["selector"]["matchLabels"])
    assert jobs == {"weft": gateways, "weft-device-plugin": {"weft-device-plugin"}}


def test_a_packaged_chart_ships_the_dashboards_and_alerts(tmp_path):
    chart = package(tmp_path, "1.0.0", "1.0.0")
    with tarfile.open(chart) as archive:
        assert not [name for name in archive.getnames() if "generator" in name]
    objects = render(OPTIONAL, chart=chart)
    alerts = yaml.safe_load((ROOT / "dashboards/prometheus/alerts.yaml").read_text())
    assert of_kind(objects, "PrometheusRule")["weft"]["spec"] == alerts
    shipped = {
        name: text
        for each in of_kind(objects, "ConfigMap").values()
        if each["metadata"]["labels"].get("grafana_dashboard") == "1"
        for name, text in each["data"].items()
    }
    files = sorted(ROOT.glob("dashboards/grafana/*.json"))
    assert files and shipped == {file.name: file.read_text() for file in files}


@pytest.mark.parametrize(
    "text",
    [
        '{{ fail "expanded" }} {{',
        "a: b\n---\nkind: Namespace\nmetadata: {name: x}\n# c",
        "\"'\\ \t%s & *a !b <c> `d` é 雪 🧵",
        "0123456789012345e3",
    ],
)
def test_users_text_stays_text(text):
    def values(text):
        labels = {"note": text}
        return {
            **fabric(secret=text, labels=labels, domains={"d": {"token": text, "labels": labels}}),
            "users": [{"name": text, "role": "admin", "commonName": text}],
            "gateway": {
                "podAnnotations": labels,
                "podLabels": labels,
                "nodeSelector": labels,
                "priorityClassName": text,
                "settings": {"devices": text},
                "extraArgs": [f"--audit-log={text}"],
            },
            "pools": {"p": {"label": text, "values": [text]}},
            "podMonitor": {"enabled": True, "labels": labels, "tokenSecret": "mine"},
            "prometheusRule": {"enabled": True, "labels": labels},
            "dashboards": {"enabled": True, "labels": labels, "annotations": labels},
        }

    def opened(objects):
        """With the Secret decoded, and the JSON inside ConfigMaps parsed."""
        for each in objects:
            parse = {"Secret": lambda data: base64.b64decode(data).decode()}.get(each["kind"])
            if "data" in each:
                each["data"] = {key: (parse or json.loads)(v) for key, v in each["data"].items()}
        return json.dumps(objects)

    plain = "plain-placeholder"
    expected = opened(render(values(plain))).replace(plain, json.dumps(text)[1:-1])
    assert opened(render(values(text))) == expected


def test_the_kubelet_expands_no_variable_in_users_arguments():
    (container,) = gateway_pod(extraArgs=["--audit-log=/$(NODE_IP)"])["containers"]
    assert container["args"][-1] == "--audit-log=/$$(NODE_IP)"


def test_secrets_are_only_in_the_secret():
    fabrics = {
        "a.b": {"domains": {"c": {"token": f"{TOKEN}1"}}},
        "a": {"secret": f"{TOKEN}2", "domains": {"b.c": {"token": f"{TOKEN}3"}}},
    }
    objects = render({"fabrics": fabrics})
    assert TOKEN not in json.dumps(objects)
    assert len(set(of_kind(objects, "Secret")["weft-inline"]["data"].values())) == 3
