"""The real weftd, given the arguments and files that the chart's pod would have."""

import base64
import hashlib
import json
from pathlib import Path

import pytest

from cluster.tools import CHART, of_kind, render
from support import BIN_DIR, wait_until
from support.exercise import PROGRAM

TOKEN = "0123456789abcdef"
NOTE = '"quoted" <b> {{ x }} & é 雪'
QUOTA = {
    "maxEndpoints": 100,
    "maxRegisteredBytes": 8 << 30,
    "maxChannelBytes": "1Gi",
    "maxUnexpectedBytes": "1.5GiB",
    "maxBytesPerSecond": "10G",
    "maxTransfers": 4,
}
DOMAIN = {"labels": {"note": NOTE}, "token": TOKEN, "userIds": [7], "quota": QUOTA, "weight": 5}
DOMAIN["closed"] = True
FABRIC = {
    "labels": {"note": NOTE},
    "secret": "of the fabric",
    "transportPolicy": "shm,udp",
    "peerTimeout": "1m30s",
    "restartGrace": "10m",
    "maxUnexpectedBytes": "16Mi",
    "maxUnexpectedMessages": 1 << 20,
    "inlineThresholdBytes": 4096,
    "prepostedBuffers": 512,
    "bufferGroups": 8,
    "quota": QUOTA,
    "weight": 200,
    "profile": True,
    "domains": {"train": DOMAIN},
}
SETTINGS = {
    "devices": "none",
    "linkRate": "100Gb/s",
    "logLevel": "debug",
    "maxAttachments": 2_000_000,
    "maxConnections": 100,
    "mtu": 1500,
    "pollers": 1,
    "seal": "on",
    "spin": "1ms",
}


def start_pod(testbed, objects, host, node_ip):
    """Does the kubelet's part, with a new directory as the container's root."""
    pod = of_kind(objects, "DaemonSet")["weft-gateway"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    root = testbed.directory / f"pod-{host.pid}"
    secrets = {
        "weft-tls": {file.name: file.read_bytes() for file in testbed.pki.gateway_files.iterdir()},
        "weft-secrets": {"mine": b"from the existing Secret\n"},
    }
    for name, secret in of_kind(objects, "Secret").items():
        secrets[name] = {key: base64.b64decode(text) for key, text in secret["data"].items()}
    volumes = {each["name"]: each for each in pod["volumes"]}
    for mount in container["volumeMounts"]:
        directory, volume = Path(f"{root}{mount['mountPath']}"), volumes[mount["name"]]
        directory.mkdir(parents=True)
        if "secret" in volume:
            for key, content in secrets[volume["secret"]["secretName"]].items():
                (directory / key).write_bytes(content)
        elif "configMap" in volume:
            data = of_kind(objects, "ConfigMap")[volume["configMap"]["name"]]["data"]
            for key, text in data.items():
                (directory / key).write_text(text.replace('"/etc/', f'"{root}/etc/'))
    arguments = [
        each.replace("$(NODE_IP)", node_ip).replace("=/", f"={root}/") for each in container["args"]
    ]
    gateway = testbed.spawn([BIN_DIR / "weftd", *arguments], host=host)
    wait_until(lambda: "info ready" in gateway.log() or not gateway.running, "the gateway")
    assert gateway.running
    return root


def ctl(testbed, host, address, *arguments):
    command = (BIN_DIR / "weftctl", f"--gateway={address}:7470", "--output=json", *arguments)
    return json.loads(host.run(*command, env={"WEFT_CONFIG": str(testbed.pki.contexts)}).stdout)


@pytest.mark.parametrize("ipv6", [False, True])
def test_the_gateway_takes_every_value_that_the_schema_allows(testbed, network, ipv6):
    definitions = json.loads((CHART / "values.schema.json").read_text())["definitions"]
    assert set(SETTINGS) == set(definitions["gateway"]["properties"]["settings"]["properties"])
    assert {*FABRIC, "secretKey"} == set(definitions["fabric"]["properties"])
    assert {*DOMAIN, "tokenKey"} == set(definitions["domain"]["properties"])
    assert set(QUOTA) == set(definitions["quota"]["properties"])
    digest = hashlib.sha256(testbed.pki.token("owner-ml").encode()).hexdigest()
    values = {
        "network": {"ipv6": ipv6, "nodes": ["192.0.2.0/24", "2001:db8::/64", "198.51.100.7"]},
        "users": [
            {"name": NOTE, "role": "admin", "commonName": "admin"},
            {"name": "owner", "role": "owner", "fabric": "ml", "tokenSha256": digest},
        ],
        "fabrics": {"ml": FABRIC, "1e3": {"secretKey": "mine", "domains": {"no": {}}}},
        "gateway": {"settings": SETTINGS, "regionBudget": "1.5Gi"},
    }
    node, outside = network.pair()
    start_pod(testbed, render(values), node, node.ipv6 if ipv6 else node.ipv4)

    def get(*arguments):
        return ctl(testbed, outside, address, *arguments)

    address = f"[{node.ipv6}]" if ipv6 else node.ipv4
    assert get("get", "node")["advertised_address"] == f"{address}:7470"
    assert get("get", "fabric", "1e3")["secret_set"]
    assert not get("get", "domain", "1e3/no")["token_set"]
    (domain,) = get("--context=owner-ml", "list", "domains")
    assert domain["token_set"] and domain["labels"]["note"] == NOTE
    assert domain["quota"]["max_registered_bytes"] == 8 << 30


def test_only_the_pod_monitor_reads_the_metrics(testbed, network):
    objects = render({"fabrics": {"ml": {"domains": {"d": {}}}}, "podMonitor": {"enabled": True}})
    node, pod = network.pair()
    start_pod(testbed, objects, node, node.ipv4)

    def curl(*arguments):
        return pod.run("curl", "--disable", "--silent", "--fail", *arguments, check=False).stdout

    (scrape,) = of_kind(objects, "PodMonitor")["weft-gateway"]["spec"]["podMetricsEndpoints"]
    assert scrape["tlsConfig"]["ca"] == {"secret": {"name": "weft-tls", "key": "ca.crt"}}
    selector = scrape["authorization"]["credentials"]
    token = base64.b64decode(of_kind(objects, "Secret")[selector["name"]]["data"][selector["key"]])
    url = f"{scrape['scheme']}://{scrape['tlsConfig']['serverName']}/metrics"
    route = testbed.pki.curl_options(f"{node.ipv4}:9470")
    assert 'fabric="ml"' in curl(*route, "--oauth2-bearer", token.decode(), url)
    assert curl(*route, url) == curl(f"http://{node.ipv4}:9470/metrics") == ""
    assert curl(f"http://{node.ipv4}:9470/readyz") == "ok\n"


def test_gateways_off_the_hosts_network_meet_through_host_ports(testbed, network, seed):
    values = {
        "network": {"nodes": ["192.0.2.0/24"]},
        "fabrics": {"ml": {"secret": "s", "domains": {"train": {"token": TOKEN}}}},
        "gateway": {"hostNetwork": False},
    }
    (testbed.directory / "token").write_text(TOKEN)
    # As the CNI's portmap and masquerading do. The pod's address means nothing off its node.
    rules = """
        table ip ports {
          chain in { type nat hook prerouting priority dstnat;
            iifname eth0 meta l4proto { tcp, udp } th dport 7470 dnat to 10.244.0.2; }
          chain out { type nat hook postrouting priority srcnat; oifname eth0 masquerade; }
        }
    """
    nodes, environments = network.pair(), []
    for node in nodes:
        pod = network.namespace()
        node.run("ip", "link", "add", "pod", "up", "type", "veth", "peer", "eth0", "netns", pod.pid)
        node.run("ip", "address", "add", "10.244.0.1/24", "dev", "pod")
        node.run("tee", "/proc/sys/net/ipv4/ip_forward", input="1")
        node.run("nft", "--file", "-", input=rules)
        pod.run("ip", "link", "set", "eth0", "up")
        pod.run("ip", "address", "add", "10.244.0.2/24", "dev", "eth0")
        pod.run("ip", "route", "add", "default", "via", "10.244.0.1")
        root = start_pod(testbed, render(values), pod, node.ipv4)
        environments.append(
            {
                "WEFT_SOCKET": f"{root}/run/weft/weft.sock",
                "WEFT_DOMAIN": "ml/train",
                "WEFT_TOKEN_FILE": str(testbed.directory / "token"),
            }
        )

    peer = f"{nodes[1].ipv4}:7470/ml/train/b"
    pong = testbed.spawn([PROGRAM, "pong", "--name=b", f"--seed={seed}"], environments[1])
    flags = (f"--peer={peer}", f"--seed={seed}", "--count=50")
    ping = testbed.spawn([PROGRAM, "ping", *flags], environments[0])
    assert ping.wait() == 0 and pong.wait() == 0
    assert '"transport":"udp"' in ping.log()
