"""Gateways that carry every kind of traffic, and have every trouble that a dashboard shows."""

import contextlib
from typing import Any

from .efa_nodes import EfaNodes, set_policy
from .exercise import Exercise
from .gateway import Gateway
from .kubelet import Kubelet, Plugin
from .pki import Pki
from .process import LOCAL, Host
from .relay import Relay
from .testbed import Testbed
from .traffic import DEFAULT_DOMAIN, MIB, name_from, start_traffic
from .volume import project
from .waiting import wait_until

PODS = ("vision/trainer", "vision/loader", "speech/server")
# Slow enough that the machine has time left for Prometheus.
_GENTLY: dict[str, Any] = {"max_gap_us": 40_000}
_MEMLOCK = 256 * MIB


class TroubledFleet:
    """Most of it happens on the node "main", which has EFA devices, pods and manifests."""

    def __init__(self, testbed: Testbed, cleanup: contextlib.ExitStack, seed: int) -> None:
        self._testbed = testbed
        self._seed = seed
        self._manifests = testbed.directory / "manifests"
        project(self._manifests, {"weft.yaml": "[{kind: Fabric, name: old}]"})
        pod_dir = testbed.directory / "pods"
        efa_nodes = EfaNodes(testbed, seed)
        flags = ("--pollers", 2, "--pod-dir", pod_dir, "--manifest-dir", self._manifests)
        main = efa_nodes.start(*flags, devices=2, memlock=_MEMLOCK)
        self._main, self._efa = main.gateway, main.efa
        self._other = efa_nodes.start(devices=2).gateway

        self._lossy = testbed.gateway("--mtu", 1500, "--devices", "none", start=False)
        self._relay = cleanup.enter_context(contextlib.closing(Relay(self._lossy)))
        self._lossy.start()
        self._dead = testbed.gateway()
        self._forgetful = testbed.gateway()
        expiring = testbed.secure_gateway(pki=Pki(testbed.directory / "brief-pki", "--days", 1))
        self.nodes = {
            "main": self._main,
            "other": self._other,
            "lossy": self._lossy,
            "dead": self._dead,
            "expiring": expiring,
            "forgetful": self._forgetful,
        }

        self._kubelet = Kubelet(testbed.directory / "kubelet")
        cleanup.callback(self._kubelet.stop)
        self._kubelet.start()
        Plugin(testbed, self._kubelet, pod_dir).start("--slots", len(PODS))
        self._kubelet.await_plugin()
        self._trainer, self._loader, self._server = map(self._admit, PODS)
        self._resent_packets = 0

    def start_traffic(self) -> None:
        main, other = self._main, self._other
        # Naming efa makes udp towards a node without it a fallback.
        set_policy(main, "shm,efa,udp")
        main.ctl("update", "fabric", "default", "--max-endpoints", 1000, "--max-rate", "100GiB")
        self._flow("ping-pong", main, main, hosts=(self._trainer, self._loader), **_GENTLY)
        self._flow("shared", other, main, hosts=(None, self._server), **_GENTLY)
        self._flow("small", main, other, hosts=(self._trainer, None), max_gap_us=4000)
        self._flow("untagged", main, self._lossy, **_GENTLY)

    def start_trouble(self) -> None:
        self._relay.lose_one_in = 10
        self._efa.fail(device=1)
        self._cap_a_domain()
        self._stall_a_sender()
        self._leave_messages_unmatched()
        self._take_away_a_region()
        self._exceed_memlock()
        self._lose_a_peer()
        self._lose_a_store()
        self._spoil_the_manifests()

    def keep_troubling(self) -> None:
        """Does what a rate shows only if it happens between scrapes. Call it again and again."""
        self._main.ctl("get", "node")
        # The model neither resends nor drops.
        self._resent_packets += 1000
        for counter in ("retrans_pkts", "rx_drops"):
            for device in range(self._efa.devices):
                with (self._efa.hw_counters(device) / counter).open("r+") as file:
                    file.write(f"{self._resent_packets}\n")

    def _admit(self, pod: str) -> Host:
        (container,) = self._kubelet.admit(pod)
        wait_until(container.socket.exists, f"the gateway to listen for {pod}")
        return LOCAL.within("env", f"WEFT_SOCKET={container.socket}")

    def _flow(self, kind: str, source: Gateway, target: Gateway, **options: Any) -> None:
        start_traffic(self._testbed, kind, source, target, self._seed, **options)

    def _run(self, gateway: Gateway, mode: str, **flags: Any) -> Exercise:
        program = self._testbed.exercise(gateway, mode, seed=self._seed, **flags)
        program.expect("ready")
        return program

    def _cap_a_domain(self) -> None:
        """Its one endpoint fills its quota, and sends more than its rate cap lets through."""
        limits = ("--max-endpoints", 1, "--max-rate", "256KiB")
        self._main.ctl("create", "domain", "default/capped", *limits)
        flags = {"min_size": 4096, "max_size": 4096, "window": 1}
        self._run(self._other, "receive", name="sink", **flags)
        sink = name_from(self._main, self._other, "sink")
        self._run(
            self._main, "send", host=self._loader, domain="default/capped", peer=sink, **flags
        )

    def _stall_a_sender(self) -> None:
        self._run(self._main, "hold", name="stuck")
        self._run(self._main, "pending", host=self._trainer, peer="stuck", max_size=MIB)

    def _leave_messages_unmatched(self) -> None:
        self._run(
            self._main, "last-first", host=self._server, name="picky", count=10**9, max_size=256
        )
        self._run(self._main, "send", peer="picky", max_size=256, **_GENTLY)

    def _take_away_a_region(self) -> None:
        """Its user is of another domain, so it is the gateway that refuses every access."""
        self._main.ctl("create", "domain", "default/guests")
        self._run(self._main, "lend", name="lender")
        lender = f"{DEFAULT_DOMAIN}/lender"
        flags = {"domain": "default/guests", "peer": lender, "persist": True}
        self._run(self._main, "borrow", host=self._server, **flags, **_GENTLY)
        self._main.ctl("delete", "region", lender, "--force")

    def _exceed_memlock(self) -> None:
        self._main.ctl("create", "region", f"{DEFAULT_DOMAIN}/vast", "--size", _MEMLOCK)
        region = name_from(self._other, self._main, "vast")
        size = MIB // 4
        self._run(self._other, "rma", region=region, min_size=size, max_size=size, **_GENTLY)

    def _lose_a_peer(self) -> None:
        # With no link in common it fails at once, where silence would take peer_timeout.
        set_policy(self._dead, "shm,efa")
        assert self._main.ctl("ping", self._dead.address, check=False).returncode != 0
        self._dead.kill()

    def _lose_a_store(self) -> None:
        self._forgetful.ctl("put", "-", f"{DEFAULT_DOMAIN}/kept", input="bytes")
        self._forgetful.stop()
        for file in self._forgetful.state_dir.glob("*.db*"):
            file.unlink()
        self._forgetful.start()

    def _spoil_the_manifests(self) -> None:
        """First they drop a fabric that is in use, and then they cannot be read."""
        self._main.ctl("create", "domain", "old/jobs")
        self._run(self._main, "hold", domain="old/jobs")
        project(self._manifests, {"weft.yaml": "[]"})
        wait_until(
            lambda: self._main.metrics().value("weft_desired_state_pending_deletions"),
            "a deletion to wait",
        )
        project(self._manifests, {"weft.yaml": "kind: Nonsense"})
