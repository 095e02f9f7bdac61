"""The chart's release on the cluster, and its gateways as an operator reaches them."""

import hashlib
import json
import secrets
import subprocess
from pathlib import Path
from typing import Any

from support import BIN_DIR, Metrics, Pki

from . import control_plane, images
from .control_plane import Client
from .nodes import Node
from .tools import PATIENCE, Object, package

NAMESPACE = "weft"
SERVICE = f"weft.{NAMESPACE}.svc"
PORT = 7470
SCRAPER_SECRET = "scraper"
_METRICS_PORT = 9470


def _values(token: str, viewer_token: str) -> Object:
    """Only what a small, slow node without a registry needs differs from the defaults."""
    image = {"repository": images.GATEWAY, "pullPolicy": "Never"}
    resources = {"requests": {"cpu": "100m", "memory": "256Mi"}, "limits": {"memory": "512Mi"}}
    digest = hashlib.sha256(viewer_token.encode()).hexdigest()
    fabric = {
        "secretKey": "ml",
        "restartGrace": f"{PATIENCE:g}s",
        "domains": {"train": {"token": token}},
    }
    return {
        "image": image,
        "network": {"nodes": [control_plane.NETWORK]},
        "users": [
            {"name": "admin", "role": "admin", "commonName": "admin"},
            {"name": "scraper", "role": "viewer", "tokenSha256": digest},
        ],
        "fabrics": {"ml": fabric},
        "gateway": {"resources": resources, "probeTimeoutSeconds": 60},
        "devicePlugin": {"image": image | {"tag": images.TAGS[0]}, "probeTimeoutSeconds": 60},
        "dashboards": {"enabled": True},
    }


class Release:
    """Change `values` or `chart`, and then call `upgrade`."""

    def __init__(self, client: Client, directory: Path) -> None:
        self._client = client
        self._directory = directory
        self.pki = Pki(directory / "pki")
        self.token = secrets.token_hex(16)
        self.scraper_token = secrets.token_hex(16)
        self.values = _values(self.token, self.scraper_token)
        self.chart = package(directory, "1.0.0", images.TAGS[0])

    def install(self) -> None:
        self._client.create_namespace(NAMESPACE, "privileged")
        create = ("create", "secret", "generic", "--namespace", NAMESPACE)
        files = (self.pki.gateway_files / name for name in ("tls.crt", "tls.key", "ca.crt"))
        self._client.kubectl(*create, "weft-tls", *(f"--from-file={file}" for file in files))
        self._client.kubectl(*create, "weft-secrets", f"--from-literal=ml={secrets.token_hex(16)}")
        self._client.kubectl(*create, SCRAPER_SECRET, f"--from-literal=token={self.scraper_token}")
        self.upgrade("--install")

    def upgrade(self, *flags: str) -> None:
        """Returns once every DaemonSet has rolled out."""
        self._client.helm(
            *("upgrade", "weft", self.chart, "--namespace", NAMESPACE, "--values=-", *flags),
            *("--wait", f"--timeout={1.5 * PATIENCE:g}s"),
            input=json.dumps(self.values),
        )

    def pods(self, component: str) -> dict[str, Object]:
        """By the names of their nodes."""
        selector = f"--selector=app.kubernetes.io/component={component}"
        pods = self._client.get("pods", "--namespace", NAMESPACE, selector)["items"]
        return {pod["spec"]["nodeName"]: pod for pod in pods}

    def containers(self, component: str) -> set[str]:
        """Ids, which a new pod and a restart both change."""
        statuses = (pod["status"]["containerStatuses"] for pod in self.pods(component).values())
        return {status["containerID"] for (status,) in statuses}

    def metrics(self, node: Node) -> Metrics:
        curl = (
            *("curl", "--disable", "--fail", "--silent", "--show-error"),
            *self.pki.curl_options(f"{node.address}:{_METRICS_PORT}"),
            *("--oauth2-bearer", self.scraper_token, "https://weft-gateway/metrics"),
        )
        return Metrics(self._client.host.run(*curl, timeout=PATIENCE).stdout)

    def ctl(
        self, node: Node, *arguments: object, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        """Runs weftctl outside the nodes, by default as the administrator."""
        return self._ctl((), f"--gateway={node.address}:{PORT}", *arguments, **options)

    def ctl_all(self, *arguments: object) -> dict[str, Any]:
        """The result from each gateway behind the Service, by its address.

        The cluster has no DNS, so a private /etc/hosts gives the Service's name the addresses
        of its EndpointSlices, as DNS would.
        """
        selector = "--selector=kubernetes.io/service-name=weft"
        slices = self._client.get("endpointslices", "--namespace", NAMESPACE, selector)["items"]
        addresses = [each["addresses"][0] for part in slices for each in part["endpoints"]]
        hosts = self._directory / "hosts"
        hosts.write_text("".join(f"{address} {SERVICE}\n" for address in addresses))
        script = 'mount --bind "$0" /etc/hosts && RESOLV_MULTI=on exec "$@"'
        prefix = ("unshare", "--mount", "sh", "-c", script, hosts)
        output = self._ctl(prefix, f"--gateways={SERVICE}:{PORT}", "--output=json", *arguments)
        return {each["gateway"]: each["result"] for each in json.loads(output.stdout)}

    def _ctl(
        self, prefix: tuple[object, ...], *arguments: object, **options: Any
    ) -> subprocess.CompletedProcess[Any]:
        return self._client.host.run(
            *(*prefix, BIN_DIR / "weftctl", f"--timeout={PATIENCE:g}s", *arguments),
            env={"WEFT_CONFIG": str(self.pki.contexts)},
            timeout=PATIENCE,
            **options,
        )
