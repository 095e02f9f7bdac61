"""Tenants' pods: the example of docs/kubernetes.md, running weft-exercise."""

import json
from dataclasses import dataclass

from support import Event

from . import images
from .control_plane import Client
from .nodes import Node
from .tools import Object, eventually, example

NAMESPACE = "team-ml"
_TOKEN_SECRET = "train-token"


def prepare_namespace(client: Client, token: str) -> None:
    client.create_namespace(NAMESPACE, "restricted")
    create = ("create", "secret", "generic", _TOKEN_SECRET, f"--from-literal=token={token}")
    client.kubectl(*create, "--namespace", NAMESPACE)


@dataclass(frozen=True)
class Tenant:
    """A pod with one endpoint."""

    client: Client
    name: str
    node: Node
    domain: str

    @property
    def endpoint(self) -> str:
        # Not the pod's name, or a gateway could pass by repeating what the program told it.
        return self.name[::-1]

    def manifest(self, *arguments: str) -> Object:
        pod = example("# pod.yaml")
        pod["metadata"] = {"name": self.name}
        pod["spec"] |= {
            "nodeSelector": {"kubernetes.io/hostname": self.node.name},
            "restartPolicy": "OnFailure",
        }
        (container,) = pod["spec"]["containers"]
        container |= {
            "image": images.TENANT,
            "imagePullPolicy": "Never",
            "args": [*arguments, f"--name={self.endpoint}"],
            "stdin": True,
        }
        container["resources"]["limits"]["memory"] = "256Mi"
        (domain,) = (each for each in container["env"] if each["name"] == "WEFT_DOMAIN")
        domain["value"] = self.domain
        return pod

    def create(self, *arguments: str) -> None:
        self.client.create(self.manifest(*arguments), namespace=NAMESPACE)

    def status(self) -> Object:
        """Its container's, or nothing until it has one. Fails if that has ever failed."""
        pod = self.client.get("pod", self.name, "--namespace", NAMESPACE)["status"]
        status: Object = pod.get("containerStatuses", [{}])[0]
        exit_code = status.get("state", {}).get("terminated", {}).get("exitCode")
        if pod["phase"] == "Failed" or status.get("restartCount") or exit_code:
            raise RuntimeError(f"the pod {self.name} failed: {json.dumps(pod)}")
        return status

    def last(self, *kinds: str) -> Event | None:
        """Its latest event of these kinds, among the last few."""
        if "containerID" not in self.status():
            return None
        log = self.client.kubectl("logs", self.name, "--namespace", NAMESPACE, "--tail=5").stdout
        events = [json.loads(line) for line in log.split("\n")[:-1] if line.startswith("{")]
        return next((event for event in reversed(events) if event["event"] in kinds), None)

    def expect(self, *kinds: str) -> Event:
        return eventually(lambda: self.last(*kinds), f"{self.name} to report {kinds[0]}")

    def expect_progress(self) -> int:
        """Waits until operations complete after this call began, and returns how many in all."""
        before = self.expect("progress")["operations"]

        def further() -> int | None:
            now: int = self.expect("progress")["operations"]
            return now if now > before else None

        return eventually(further, f"{self.name} to make progress")

    def stop(self) -> None:
        attach = ("attach", self.name, "--namespace", NAMESPACE, "--stdin", "--quiet")
        self.client.kubectl(*attach, input="stop\n")

    def result(self) -> Event:
        eventually(lambda: "terminated" in self.status()["state"], f"{self.name} to end")
        return self.expect("done")
