"""One end of the check: a gateway of its own, and what is known about its machine."""

import json
import os
import platform
import re
from pathlib import Path
from typing import Any

from support import BIN_DIR, LOCAL, Gateway, Host, Testbed
from support.efa import LIBRARY

DOMAIN = "default/default"


def start_gateway(
    testbed: Testbed, ip: str, port: int, transport: str, pollers: int, host: Host
) -> Gateway:
    """A gateway that never falls back, and whose default domain's labels describe the machine."""
    flags = ("--pollers", pollers, *testbed.regions_in_memory())
    gateway = testbed.gateway(*flags, host=host, ip=ip, start=False)
    gateway.port = port
    gateway.address = f"[{ip}]:{port}" if ":" in ip else f"{ip}:{port}"
    gateway.start()
    gateway.ctl("update", "fabric", "default", "--transport-policy", f"shm,{transport}")
    facts = {**_machine_facts(gateway), "pollers": str(pollers)}
    gateway.ctl("label", "domain", DOMAIN, *(f"{k}={_as_label(v)}" for k, v in facts.items()))
    return gateway


def _machine_facts(gateway: Gateway) -> dict[str, str]:
    product = Path("/sys/class/dmi/id/product_name")  # On EC2, the instance type.
    # What the process has loaded is asked, so that no way of loading the model goes unreported.
    modelled = LIBRARY.name in Path(f"/proc/{gateway.process.pid}/maps").read_text()
    return {
        "machine": product.read_text() if os.access(product, os.R_OK) else platform.machine(),
        "kernel": platform.release(),
        "cores": str(len(os.sched_getaffinity(0))),
        "devices": "model" if modelled else "real",
    }


def _as_label(text: str) -> str:
    return re.sub(r"[^A-Za-z0-9.]+", "-", text)[:63].strip("-.") or "unknown"


def ask(address: str, *arguments: object, allowed: tuple[int, ...] = (0,), **options: Any) -> Any:
    """Runs weftctl against either node's gateway, and returns its JSON."""
    command = [BIN_DIR / "weftctl", "--gateway", address, "-o", "json", *arguments]
    result = LOCAL.run(*command, check=False, **options)
    if result.returncode not in allowed:
        raise RuntimeError(result.stderr.strip())
    return json.loads(result.stdout) if result.stdout.startswith(("{", "[")) else None


def describe(address: str) -> dict[str, Any]:
    """The API's Node, with the machine's facts under "facts"."""
    facts = ask(address, "get", "domain", DOMAIN).get("labels", {})
    if "devices" not in facts:
        raise RuntimeError(f"the gateway at {address} was not started by ./dev hardware serve")
    return {**ask(address, "get", "node"), "facts": facts}
