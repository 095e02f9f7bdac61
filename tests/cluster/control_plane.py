"""etcd and Kubernetes's three control-plane programs, in a network namespace with no way out."""

import json
import subprocess
from pathlib import Path
from typing import Any

from support import LOCAL, Host, Testbed, wait_until

from .tools import KUBERNETES, PATIENCE, Object

ADDRESS = "192.0.2.254"
NETWORK = "192.0.2.0/24"
BRIDGE = "nodes"


class Client:
    """kubectl and helm, as the administrator of the cluster whose files are in `directory`."""

    def __init__(self, host: Host, directory: Path) -> None:
        self.host = host
        self.directory = directory
        self.kubeconfig = directory / "admin/kubeconfig"
        # Their caches stay in the directory too.
        self._env = {"KUBECONFIG": str(self.kubeconfig), "HOME": str(directory)}

    def kubectl(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return self._run("kubectl", *arguments, **options)

    def helm(self, *arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return self._run("helm", *arguments, **options)

    def get(self, *arguments: object) -> Object:
        found: Object = json.loads(self.kubectl("get", "--output=json", *arguments).stdout)
        return found

    def create(self, *objects: Object, namespace: str = "default") -> None:
        listing = json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        self.kubectl("create", "--namespace", namespace, "--filename=-", input=listing)

    def create_namespace(self, name: str, level: str) -> None:
        """Returns once the namespace, with that Pod Security level, admits pods."""
        metadata = {"name": name, "labels": {"pod-security.kubernetes.io/enforce": level}}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        account = ("serviceaccount/default", "--namespace", name)
        self.kubectl("wait", *account, "--for=create", f"--timeout={PATIENCE:g}s")

    def _run(
        self, tool: str, *arguments: object, **options: Any
    ) -> subprocess.CompletedProcess[str]:
        options.setdefault("timeout", 2 * PATIENCE)
        return self.host.run(KUBERNETES / tool, *arguments, env=self._env, **options)


def issue_identity(directory: Path, name: str, subject: str, address: str) -> Path:
    """A new folder `name`, with a certificate of the cluster's CA, its key and a kubeconfig."""
    folder = directory / name
    folder.mkdir()
    (folder / "ca.crt").write_bytes((directory / "ca.crt").read_bytes())
    _make_certificate(
        *(folder / "tls", subject, "-CA", directory / "ca.crt", "-CAkey", directory / "ca.key"),
        *("-addext", f"subjectAltName=IP:{address}", "-addext", "basicConstraints=CA:FALSE"),
        *("-addext", "extendedKeyUsage=serverAuth,clientAuth"),
    )
    cluster = {"server": f"https://{ADDRESS}:6443", "certificate-authority": "ca.crt"}
    user = {"client-certificate": "tls.crt", "client-key": "tls.key"}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": name}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    return folder


def _make_certificate(stem: Path, subject: str, *flags: object) -> None:
    LOCAL.run(
        *("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"),
        *("-noenc", "-subj", subject, "-keyout", f"{stem}.key", "-out", f"{stem}.crt", *flags),
    )


def start_control_plane(testbed: Testbed) -> Client:
    """Returns once the API server is ready. It has no nodes yet."""
    directory = testbed.directory
    host = testbed.network.namespace()
    host.run("ip", "link", "add", BRIDGE, "up", "type", "bridge")
    host.run("ip", "address", "add", f"{ADDRESS}/24", "dev", BRIDGE)
    _make_certificate(directory / "ca", "/CN=cluster")
    admin = issue_identity(directory, "admin", "/O=system:masters/CN=admin", ADDRESS)
    ca, certificate, key = admin / "ca.crt", admin / "tls.crt", admin / "tls.key"
    client = Client(host, directory)

    etcd = [KUBERNETES / "etcd", f"--data-dir={directory}/etcd", "--unsafe-no-fsync"]
    testbed.spawn(etcd, host=host)
    server = testbed.spawn(
        [
            KUBERNETES / "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={ADDRESS}",
            "--service-cluster-ip-range=198.51.100.0/24",
            "--authorization-mode=Node,RBAC",
            f"--client-ca-file={ca}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--kubelet-client-certificate={certificate}",
            f"--kubelet-client-key={key}",
            "--kubelet-preferred-address-types=InternalIP",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={certificate}",
            f"--service-account-signing-key-file={key}",
        ],
        host=host,
    )

    def ready() -> bool:
        if not server.running:
            raise RuntimeError(f"the API server ended:\n{server.log()[-2000:]}")
        curl = ("curl", "--disable", "--fail", "--cacert", ca, "--cert", certificate, "--key", key)
        return host.run(*curl, f"https://{ADDRESS}:6443/readyz", check=False).returncode == 0

    wait_until(ready, "the API server", PATIENCE)
    common = (f"--kubeconfig={client.kubeconfig}", "--leader-elect=false", "--secure-port=0")
    testbed.spawn([KUBERNETES / "kube-scheduler", *common], host=host)
    testbed.spawn(
        [
            KUBERNETES / "kube-controller-manager",
            *common,
            f"--root-ca-file={ca}",
            f"--service-account-private-key-file={key}",
            f"--flex-volume-plugin-dir={directory}/volume-plugins",
            f"--node-monitor-grace-period={PATIENCE:g}s",
        ],
        host=host,
    )
    return client
