"""A real Prometheus on loopback, which scrapes gateways as the Prometheus Operator has it do."""

import contextlib
import json
import re
import time
from collections.abc import Mapping
from http.client import HTTPConnection
from typing import Any
from urllib.parse import urlencode

import yaml

from .gateway import Gateway, free_port
from .metrics import Sample
from .process import ROOT
from .testbed import Testbed
from .waiting import TIMEOUT, wait_until

ALERTS_FILE = ROOT / "dashboards/prometheus/alerts.yaml"
GATEWAY_NAMESPACE = "weft-system"
RATE_WINDOW = "10s"


def alert_rules() -> dict[str, dict[str, Any]]:
    groups = yaml.safe_load(ALERTS_FILE.read_text())["groups"]
    return {rule["alert"]: rule for group in groups for rule in group["rules"]}


def selectors(query: str) -> list[str]:
    return re.findall(r"\w+\{[^}]*\}", query)


def _job(node: str, gateway: Gateway) -> dict[str, object]:
    """One for each gateway, since their credentials differ."""
    of_operator = {
        "namespace": GATEWAY_NAMESPACE,
        "pod": f"weft-{node}",
        "container": "weftd",
        "endpoint": "metrics",
    }
    labels = {"job": "weft", "node": node, **of_operator}
    job: dict[str, object] = {
        "job_name": node,
        "honor_labels": True,
        "static_configs": [{"targets": [gateway.metrics_address], "labels": labels}],
    }
    if gateway.pki:
        job["scheme"] = "https"
        job["tls_config"] = {"ca_file": str(gateway.pki.ca), "server_name": "weft-gateway"}
        job["authorization"] = {"credentials": gateway.pki.token("viewer")}
    return job


class Prometheus:
    """It has Weft's alerts, with no waits and short windows. `nodes` are the gateways by name."""

    def __init__(self, testbed: Testbed, program: str, nodes: Mapping[str, Gateway]) -> None:
        directory = testbed.directory / "prometheus"
        directory.mkdir()
        rules = [
            rule | {"for": "0s", "expr": re.sub(r"\[\w+\]", f"[{RATE_WINDOW}]", rule["expr"])}
            for rule in alert_rules().values()
        ]
        jobs = [_job(node, gateway) for node, gateway in nodes.items()]
        config = {
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yaml"],
            "scrape_configs": jobs,
        }
        groups = {"groups": [{"name": "weft", "rules": rules}]}
        (directory / "rules.yaml").write_text(yaml.safe_dump(groups))
        (directory / "config.yaml").write_text(yaml.safe_dump(config))
        self._address = f"127.0.0.1:{free_port()}"
        self._started = time.time()
        testbed.spawn(
            [
                program,
                f"--config.file={directory}/config.yaml",
                f"--storage.tsdb.path={directory}/data",
                f"--web.listen-address={self._address}",
            ]
        )
        wait_until(lambda: self._get("-/ready").endswith("is Ready.\n"), "Prometheus to be ready")

    def now(self, query: str) -> list[Sample]:
        found = self._api("query", query=query)["result"]
        return [Sample(query, each["metric"], float(each["value"][1])) for each in found]

    def so_far(self, query: str) -> list[Sample]:
        """Every point of a graph from this server's start until now."""
        found = self._api("query_range", query=query, start=self._started, end=time.time(), step=1)
        return [
            Sample(query, each["metric"], float(value))
            for each in found["result"]
            for _, value in each["values"]
        ]

    def label_values(self, selector: str, label: str) -> set[str]:
        return set(self._api(f"label/{label}/values", **{"match[]": selector}))

    def _api(self, path: str, **parameters: object) -> Any:
        answer = json.loads(self._get(f"api/v1/{path}", **parameters))
        if answer["status"] != "success":
            raise RuntimeError(f"Prometheus refused {parameters}: {answer['error']}")
        return answer["data"]

    def _get(self, path: str, **parameters: object) -> str:
        """The body of the answer. Empty while nothing listens."""
        with contextlib.closing(HTTPConnection(self._address, timeout=TIMEOUT)) as connection:
            try:
                connection.request("GET", f"/{path}?{urlencode(parameters)}")
            except ConnectionRefusedError:
                return ""
            return connection.getresponse().read().decode()
