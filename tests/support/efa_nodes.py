"""Gateways on modelled EFA instances, and verified copies between any gateways."""

from dataclasses import dataclass
from typing import Any, Unpack

from .efa import EfaInstance, EfaModel, Profile
from .gateway import Gateway
from .testbed import Testbed
from .waiting import wait_until


@dataclass(frozen=True)
class EfaNode:
    efa: EfaInstance
    gateway: Gateway


class EfaNodes:
    def __init__(self, testbed: Testbed, seed: int) -> None:
        self._testbed = testbed
        self._model = EfaModel(testbed.directory / "efa", seed)

    def start(self, *flags: object, policy: str = "", **profile: Unpack[Profile]) -> EfaNode:
        """A new instance with a gateway. `policy` is for its default fabric."""
        instance = self._model.instance(**profile)
        if "--region-dir" not in flags:
            flags += self._testbed.regions_in_memory()
        gateway = self._testbed.gateway(*flags, host=instance.host)
        if policy:
            set_policy(gateway, policy)
        return EfaNode(instance, gateway)


def set_policy(gateway: Gateway, policy: str) -> None:
    gateway.ctl("update", "fabric", "default", "--transport-policy", policy)


def peer_of(gateway: Gateway) -> dict[str, Any]:
    """What the API says of the gateway's only peer. Empty if it has none."""
    peers = gateway.ctl_json("get", "node").get("peers", [])
    assert len(peers) <= 1
    return dict(peers[0]) if peers else {}


def fill_region(
    testbed: Testbed, gateway: Gateway, name: str, size: int, seed: int, *flags: object
) -> None:
    """Makes default/default/NAME, with the seed's pattern in it."""
    gateway.ctl("create", "region", f"default/default/{name}", "--size", size, *flags)
    testbed.exercise(gateway, "write", region=name, seed=seed, max_size=4 << 20).result()


def await_registered(gateway: Gateway, size: int) -> None:
    wait_until(
        lambda: gateway.metrics().value("weft_rdma_registered_bytes") >= size,
        "regions to be registered ahead of use",
    )


def check_region(testbed: Testbed, gateway: Gateway, name: str, seed: int) -> None:
    testbed.exercise(gateway, "read", region=name, seed=seed, max_size=4 << 20).result()


def copy_region(runner: Gateway, source: Gateway, target: Gateway, name: str) -> dict[str, Any]:
    """Has `runner` copy default/default/NAME, and returns the finished transfer."""
    hosts = ["" if end is runner else f"{end.address}/" for end in (source, target)]
    ends = [f"{host}default/default/{name}" for host in hosts]
    return dict(runner.ctl_json("copy", *ends))
