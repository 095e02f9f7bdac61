"""Where ./dev puts the programs that a cluster needs, and where the chart is."""

import json
import os
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import yaml

from support import CACHE_DIR, LOCAL, ROOT, find_tool, namespaces_unavailable, wait_until

CHART = ROOT / "deploy/chart"
KUBERNETES = CACHE_DIR / "kubernetes/bin"
# Debian's containerd, runc and CNI plugins, unpacked. They run only in the guests.
RUNTIME = CACHE_DIR / "runtime"

# Seconds. Emulated nodes on a busy machine are slow.
PATIENCE = 600.0

Object = dict[str, Any]
T = TypeVar("T")


def eventually(condition: Callable[[], T | None], what: str) -> T:
    """As wait_until, but more patient and less eager: each look takes CPU from the nodes."""

    def look() -> T | None:
        if not (result := condition()):
            time.sleep(2)
        return result

    return wait_until(look, what, PATIENCE)


def helm_unavailable() -> str | None:
    return None if (KUBERNETES / "helm").exists() else "helm is missing: run ./dev test chart"


def control_plane_unavailable() -> str | None:
    return helm_unavailable() or namespaces_unavailable()


def nodes_unavailable() -> str | None:
    if os.geteuid() != 0:
        return "making the image and the nodes' disk needs root"
    if os.uname().machine != "x86_64" or not Path("/dev/net/tun").exists():
        return "the nodes need an x86-64 machine with /dev/net/tun"
    tools = ("busybox", "cpio", "depmod", "mke2fs", "qemu-system-x86_64", "setcap")
    missing = [tool for tool in tools if not find_tool(tool)]
    if not RUNTIME.exists():
        missing.append("containerd")
    if missing:
        return f"missing {', '.join(missing)}: run ./dev test cluster"
    return control_plane_unavailable()


def helm(*arguments: object, **options: Any) -> str:
    """Runs a command of helm's that needs no cluster. If it fails, a RuntimeError says why."""
    env = {"KUBECONFIG": os.devnull}
    return str(LOCAL.run(KUBERNETES / "helm", *arguments, env=env, **options).stdout)


def render(
    values: Mapping[str, object], chart: Path = CHART, release: str = "weft"
) -> list[Object]:
    """The chart's objects, for the namespace weft."""
    command = ("template", release, chart, "--namespace=weft", "--values=-")
    text = helm(*command, input=json.dumps(values, ensure_ascii=False))
    return [document for document in yaml.safe_load_all(text) if document]


def package(directory: Path, version: str, app_version: str) -> Path:
    """The chart as a release of that version would publish it."""
    versions = (f"--version={version}", f"--app-version={app_version}")
    helm("package", CHART, f"--destination={directory}", *versions)
    return directory / f"weft-{version}.tgz"


def of_kind(objects: list[Object], kind: str) -> dict[str, Object]:
    return {each["metadata"]["name"]: each for each in objects if each["kind"] == kind}


def example(first_line: str) -> Object:
    """The block of YAML in docs/kubernetes.md that starts with that line."""
    page = (ROOT / "docs/kubernetes.md").read_text()
    start = page.index(f"```yaml\n{first_line}\n") + len("```yaml\n")
    found: Object = yaml.safe_load(page[start : page.index("```", start)])
    return found
