"""A Prometheus set up from the chart's PodMonitor and PrometheusRule, as the Operator would."""

import base64
import json
import re
from pathlib import Path

import yaml

from support import Sample, Testbed

from .control_plane import Client
from .tools import KUBERNETES, Object, of_kind

_ADDRESS = "127.0.0.1:9090"  # In the cluster's network namespace.
_META = "__meta_kubernetes_"


def _job(monitor: Object, client: Client, directory: Path) -> Object:
    (endpoint,) = monitor["spec"]["podMetricsEndpoints"]

    def mounted(selector: Object) -> str:
        secret = client.get("secret", selector["name"], "--namespace", namespace)
        file = directory / f"{selector['name']}-{selector['key']}"
        file.write_bytes(base64.b64decode(secret["data"][selector["key"]]))
        return str(file)

    namespace, tls = monitor["metadata"]["namespace"], endpoint["tlsConfig"]
    wanted = {
        f"pod_label_{re.sub(r'[^A-Za-z0-9]', '_', label)}": value
        for label, value in monitor["spec"]["selector"]["matchLabels"].items()
    } | {"pod_container_port_name": endpoint["port"]}
    copied = {"namespace": "namespace", "pod": "pod_name", "container": "pod_container_name"}
    own = [
        {re.sub("Label", "_label", key): value for key, value in rule.items()}
        for rule in endpoint["relabelings"]
    ]
    discovery = {
        "role": "pod",
        "kubeconfig_file": str(client.kubeconfig),
        "namespaces": {"names": [namespace]},
    }
    return {
        "job_name": f"podMonitor/{monitor['metadata']['name']}",
        "honor_labels": endpoint["honorLabels"],
        "scheme": endpoint["scheme"],
        "tls_config": {"ca_file": mounted(tls["ca"]["secret"]), "server_name": tls["serverName"]},
        "authorization": {"credentials_file": mounted(endpoint["authorization"]["credentials"])},
        "kubernetes_sd_configs": [discovery],
        "relabel_configs": [
            *(
                {"action": "keep", "source_labels": [_META + name], "regex": value}
                for name, value in wanted.items()
            ),
            *({"source_labels": [_META + old], "target_label": new} for new, old in copied.items()),
            {"target_label": "endpoint", "replacement": endpoint["port"]},
            *own,
        ],
    }


class Prometheus:
    def __init__(self, testbed: Testbed, client: Client, rendered: list[Object]) -> None:
        self._host = client.host
        directory = testbed.directory / "prometheus"
        directory.mkdir()
        rules = of_kind(rendered, "PrometheusRule")["weft"]["spec"]
        (directory / "rules.yaml").write_text(yaml.safe_dump(rules))
        monitor = of_kind(rendered, "PodMonitor")["weft-gateway"]
        config = {
            "global": dict.fromkeys(
                ("scrape_interval", "scrape_timeout", "evaluation_interval"), "5s"
            ),
            "rule_files": ["rules.yaml"],
            "scrape_configs": [_job(monitor, client, directory)],
        }
        (directory / "config.yaml").write_text(yaml.safe_dump(config))
        command = [
            KUBERNETES / "prometheus",
            f"--config.file={directory}/config.yaml",
            f"--storage.tsdb.path={directory}/data",
            f"--web.listen-address={_ADDRESS}",
        ]
        self._process = testbed.spawn(command, host=client.host)

    def query(self, query: str) -> list[Sample]:
        """Empty until the server is ready."""
        if not self._process.running:
            raise RuntimeError(f"Prometheus ended:\n{self._process.log()[-2000:]}")
        curl = ("curl", "--disable", "--fail", "--data-urlencode", f"query={query}")
        answer = self._host.run(*curl, f"http://{_ADDRESS}/api/v1/query", check=False)
        found = json.loads(answer.stdout)["data"]["result"] if answer.returncode == 0 else []
        return [Sample(query, each["metric"], float(each["value"][1])) for each in found]
