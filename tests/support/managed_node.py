"""A gateway that follows manifests, with its volumes mounted as the kubelet does it."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from .testbed import Testbed
from .volume import project
from .waiting import wait_until

Manifests = str | Mapping[str, str]


class ManagedNode:
    """Manifests are one file's text, or texts by file name. They find secrets in ../secrets."""

    def __init__(
        self,
        testbed: Testbed,
        manifests: Manifests,
        secrets: Mapping[str, str],
        name: str = "node",
        secure: bool = False,
        start: bool = True,
    ) -> None:
        self.manifests = testbed.directory / name / "manifests"
        self.secrets = testbed.directory / name / "secrets"
        self.audit_log = testbed.directory / name / "audit.jsonl"
        self.declare(manifests)
        project(self.secrets, secrets)
        flags = ("--manifest-dir", self.manifests, "--audit-log", self.audit_log)
        if secure:
            self.gateway = testbed.secure_gateway(*flags, start=start)
        else:
            self.gateway = testbed.gateway(*flags, start=start)
        self.ctl = self.gateway.ctl

    def declare(self, manifests: Manifests) -> None:
        project(
            self.manifests, {"weft.yaml": manifests} if isinstance(manifests, str) else manifests
        )

    def state(self) -> Any:
        return self.gateway.ctl_json("get", "node")["desired_state"]

    def metric(self, name: str, **labels: str) -> float:
        return self.gateway.metrics().value(f"weft_desired_state_{name}", **labels)

    def get(self, kind: str, name: str) -> Any:
        return self.gateway.ctl_json("get", kind, name)

    def etags(self) -> dict[str, str]:
        """By short name, without what --dev makes."""
        kinds = ("fabrics", "domains", "endpoints", "regions")
        found = [each for kind in kinds for each in self.gateway.ctl_json("list", kind)]
        etags = {"/".join(each["name"].split("/")[1::2]): each["etag"] for each in found}
        return {name: etag for name, etag in etags.items() if not name.startswith("default")}

    def names(self) -> list[str]:
        return sorted(self.etags())

    def audit(self) -> list[Any]:
        lines = map(json.loads, self.audit_log.read_text().splitlines())
        return [line for line in lines if line["role"] == "reconciler"]

    def await_names(self, names: Iterable[str]) -> None:
        wanted = sorted(names)
        wait_until(lambda: self.names() == wanted, f"the resources to be {wanted}")

    def await_error(self, text: str) -> None:
        wait_until(lambda: text in self.state().get("error", ""), f"the error {text!r}")

    def await_no_error(self) -> None:
        wait_until(lambda: "error" not in self.state(), "the error to clear")

    def apply(self, manifests: Manifests) -> None:
        """Declares them, and waits until a change is in force."""
        before = self._applied_time()
        self.declare(manifests)
        wait_until(lambda: self._applied_time() != before, "the manifest to be applied")

    def _applied_time(self) -> str:
        return str(self.state()["applied_time"])
