"""Installs the chart on a two-node Kubernetes, and prints a line for each thing that holds."""

import argparse
import json
import os
import random
import signal
import sys
import time
from pathlib import Path

from support import Host, Testbed, run_main

from . import images, release, tenants
from .checks import Checks
from .control_plane import Client, start_control_plane
from .nodes import NODES, import_images, start_nodes
from .tools import KUBERNETES, nodes_unavailable

# In a cluster's directory: the words before a command that run it in the cluster's network.
_ENTRANCE = "entrance.json"
_NAMESPACES = (tenants.NAMESPACE, release.NAMESPACE)


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev cluster", description=__doc__)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--serve", action="store_true", help="only keep a cluster up until Ctrl-C")
    which.add_argument("--reuse", type=Path, metavar="DIR", help="use the cluster of --serve")
    parser.add_argument(
        "--image-root", type=Path, metavar="DIR", help="the files of an image that is already built"
    )
    return parser.parse_args()


def _start(testbed: Testbed) -> Client:
    client = start_control_plane(testbed)
    start_nodes(testbed, client)
    (testbed.directory / _ENTRANCE).write_text(json.dumps(client.host.prefix))
    return client


def _reuse(directory: Path) -> Client:
    """Clears away what the last run left to be looked at."""
    client = Client(Host(tuple(json.loads((directory / _ENTRANCE).read_text()))), directory)
    client.kubectl("delete", "namespaces", "--ignore-not-found", *_NAMESPACES)
    for node in NODES:
        node.run(client.host, "rm -rf /var/lib/weft /dev/shm/weft /dev/hugepages/weft")
    return client


def _show_trouble(client: Client) -> None:
    def show(*arguments: str) -> str:
        result = client.kubectl(*arguments, "--request-timeout=60s", check=False)
        print(f"--- kubectl {' '.join(arguments)}\n{result.stdout}{result.stderr}", file=sys.stderr)
        return result.stdout

    for namespace in _NAMESPACES:
        show("get", "events", "--namespace", namespace, "--field-selector=type=Warning")
        for row in show("get", "pods", "--namespace", namespace, "--no-headers").splitlines():
            name, _, _, restarts, *_ = row.split()
            previous = f"--previous={restarts != '0'}"
            show("logs", name, "--namespace", namespace, "--tail=15", previous)


def _main() -> None:
    arguments = _parse_arguments()
    if reason := nodes_unavailable():
        if os.environ.get("CI") == "true":
            sys.exit(f"every test must run when CI=true: {reason}")
        print(f"SKIPPED: {reason}")
        return
    started = time.monotonic()

    def report(line: str) -> None:
        print(f"ok {time.monotonic() - started:4.0f} s  {line}", flush=True)

    with Testbed("weft-cluster-") as testbed:
        client = _reuse(arguments.reuse) if arguments.reuse else _start(testbed)
        nodes = client.get("nodes")["items"]
        version = nodes[0]["status"]["nodeInfo"]["kubeletVersion"]
        report(f"{len(nodes)} nodes of Kubernetes {version} are ready")
        if arguments.serve:
            print(f"Run the checks with: ./dev cluster --reuse {testbed.directory}")
            kubectl = client.host.command(
                KUBERNETES / "kubectl", f"--kubeconfig={client.kubeconfig}"
            )
            print(f"Look around with: {' '.join(kubectl)}", flush=True)
            signal.pause()
        seed = int(os.environ.get("WEFT_TEST_SEED", random.randrange(2**32)))
        print(f"WEFT_TEST_SEED={seed}", flush=True)
        images.write_images(client.directory / "images", arguments.image_root)
        import_images(client)
        try:
            for line in Checks(testbed, client, seed).run():
                report(line)
        except Exception:
            _show_trouble(client)
            raise
        print("Every check passed.")


if __name__ == "__main__":
    run_main(_main)
