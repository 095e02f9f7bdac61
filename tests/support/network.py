"""Private networks: namespaces joined by veth pairs or delay lines, and filtered by nftables.

A namespace has no name and lasts as long as the processes in it, so none is ever left behind.
Without root, all namespaces of one Network share a user namespace.
"""

import json
import os
import platform
import re
from dataclasses import dataclass
from pathlib import Path

from .process import BUILD_DIR, LOCAL, Host, Process, find_tool
from .waiting import wait_until

_DELAY_LINE = BUILD_DIR / "tests/weft-delay-line"
_AS_ROOT = () if os.geteuid() == 0 else ("--user", "--map-root-user")
_ENTER_AS_ROOT = () if os.geteuid() == 0 else ("--user", "--preserve-credentials")


def delay_line_unavailable() -> str | None:
    """Why this machine cannot make a Network.path, or None if it can."""
    if not os.access("/dev/net/tun", os.R_OK | os.W_OK):
        return "cannot open /dev/net/tun"
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) < (6, 2):
        return "TUN devices carry batches of UDP only from Linux 6.2 on"
    return namespaces_unavailable()


def namespaces_unavailable() -> str | None:
    """Why this machine cannot make a Network, or None if it can."""
    for tool in ("unshare", "nsenter", "ip", "nft"):
        if not find_tool(tool):
            return f"{tool} is not installed"
    script = "ip link add left type veth peer right && nft add table inet probe"
    probe = LOCAL.run("unshare", *_AS_ROOT, "--net", "sh", "-c", script, check=False)
    if probe.returncode != 0:
        return f"cannot make a network namespace with veth and nftables: {probe.stderr.strip()}"
    return None


@dataclass(frozen=True)
class Shape:
    """What a network path does to packets, in each direction."""

    round_trip_ms: float = 0
    megabits: float = 0  # A second, counting IP's headers. 0 is no limit.
    queue_bytes: int = 0  # Needs a rate. A packet that does not fit is dropped.


@dataclass(frozen=True)
class Namespace(Host):
    """A Host with a network stack of its own. Its addresses work once Network.connect has run."""

    pid: int = 0
    ipv4: str = ""
    ipv6: str = ""

    def set_mtu(self, mtu: int, device: str = "eth0") -> None:
        self.run("ip", "link", "set", device, "mtu", mtu)

    def use_congestion_control(self, name: str, device: str = "eth0") -> None:
        """For TCP connections that are made from now on over one device, or over loopback."""
        route = "local 127.0.0.1 table local" if device == "lo" else "192.0.2.0/24"
        self.run("ip", "route", "replace", *route.split(), "dev", device, "congctl", name)

    def drop(self, match: str) -> None:
        """Drops the arriving packets that an nftables expression matches."""
        rules = f"""
            add table inet faults
            add chain inet faults arriving {{ type filter hook input priority 0; }}
            add rule inet faults arriving {match} counter drop
        """
        self.run("nft", "--file", "-", input=rules)

    def drop_udp(self, percent: int) -> None:
        self.drop(f"meta l4proto udp numgen random mod 100 < {percent}")

    def dropped(self) -> int:
        """How many packets the rules have dropped."""
        listing = json.loads(self.run("nft", "--json", "list", "ruleset").stdout)["nftables"]
        steps = [step for item in listing if "rule" in item for step in item["rule"]["expr"]]
        return sum(step["counter"]["packets"] for step in steps if "counter" in step)

    def stop_dropping(self) -> None:
        self.run("nft", "flush", "ruleset")


def _add_addresses(end: Namespace) -> None:
    end.run("ip", "address", "add", f"{end.ipv4}/24", "dev", "eth0")
    end.run("ip", "address", "add", f"{end.ipv6}/64", "dev", "eth0", "nodad")


class Network:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._holders: list[Process] = []
        self._delay_lines: list[Process] = []

    def namespace(self) -> Namespace:
        """A new namespace with only loopback up."""
        number = len(self._holders) + 1
        if self._holders and _ENTER_AS_ROOT:
            unshare = ["nsenter", f"--target={self._holders[0].pid}", *_ENTER_AS_ROOT, "unshare"]
        else:
            unshare = ["unshare", *_AS_ROOT]
        command = [*unshare, "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"]
        holder = Process(command, self._directory / f"namespace-{number}.log")
        self._holders.append(holder)
        if wait_until(holder.log, "a network namespace") != "up\n":
            raise RuntimeError(f"cannot make a network namespace: {holder.log()}")
        return Namespace(
            prefix=("nsenter", f"--target={holder.pid}", *_ENTER_AS_ROOT, "--net"),
            pid=holder.pid,
            ipv4=f"192.0.2.{number}",
            ipv6=f"2001:db8::{number}",
        )

    def connect(self, left: Namespace, right: Namespace, mtu: int = 1500) -> None:
        """Joins two namespaces by a veth pair, called eth0 at both ends."""
        left.run("ip", "link", "add", "eth0", "type", "veth", "peer", "eth0", "netns", right.pid)
        for end in (left, right):
            # veth hands a GSO batch over whole, so a filter would see it as one packet.
            end.run("ip", "link", "set", "eth0", "mtu", mtu, "gso_max_segs", 1, "up")
            _add_addresses(end)

    def pair(self, mtu: int = 1500) -> tuple[Namespace, Namespace]:
        """Two new namespaces, connected."""
        left, right = self.namespace(), self.namespace()
        self.connect(left, right, mtu)
        return left, right

    def path(self, shape: Shape, mtu: int = 1500) -> tuple[Namespace, Namespace]:
        """Two new namespaces, joined by a delay line that is called eth0 at both ends."""
        left, right = self.namespace(), self.namespace()
        arguments = (round(500 * shape.round_trip_ms), 1e6 * shape.megabits, shape.queue_bytes)
        log_path = self._directory / f"delay-line-{len(self._delay_lines) + 1}.log"
        line = Process(left.command(_DELAY_LINE, *arguments), log_path)
        self._delay_lines.append(line)
        if not wait_until(line.log, "a delay line").startswith("up"):
            raise RuntimeError(f"cannot start a delay line: {line.log()}")
        left.run("ip", "link", "set", "eth1", "netns", right.pid, "name", "eth0")
        for end in (left, right):
            # The device holds a whole burst, so that only the line's own queue drops packets.
            end.run("ip", "link", "set", "eth0", "mtu", mtu, "txqueuelen", 20_000, "up")
            _add_addresses(end)
        return left, right

    def close(self) -> None:
        for process in (*self._delay_lines, *self._holders):
            process.kill()
