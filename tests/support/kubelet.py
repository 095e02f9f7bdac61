"""A stand-in for the kubelet's device manager, and a real `weftd device-plugin` to go with it.

Messages are packed by hand with Kubernetes' field numbers, so that they check Weft's proto files.
"""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import grpc

from .gateway import free_port
from .metrics import Metrics
from .process import BIN_DIR, LOCAL, Host, Process
from .testbed import Testbed
from .waiting import TIMEOUT, wait_until

RESOURCE = "weft.dev/socket"
_PLUGIN = "/v1beta1.DevicePlugin/"


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _pack(number: int, values: Iterable[str | bytes]) -> bytes:
    """A repeated field of strings or messages."""
    encoded = [value.encode() if isinstance(value, str) else value for value in values]
    return b"".join(_varint(number << 3 | 2) + _varint(len(each)) + each for each in encoded)


def _unpack(message: bytes) -> dict[int, list[Any]]:
    """Each field's values, which are numbers or bytes."""
    rest = iter(message)

    def varint(first: int) -> int:
        return first if first < 128 else first & 127 | varint(next(rest)) << 7

    fields: dict[int, list[Any]] = defaultdict(list)
    for byte in rest:
        tag, value = varint(byte), varint(next(rest))
        fields[tag >> 3].append(bytes(next(rest) for _ in range(value)) if tag & 7 else value)
    return fields


@dataclass(frozen=True)
class Container:
    """What the plugin told the kubelet to give a container."""

    devices: list[str]
    env: dict[str, str]
    host_path: Path
    container_path: Path
    read_only: bool

    @property
    def socket(self) -> Path:
        """Where WEFT_SOCKET leads, on the host."""
        return self.host_path / Path(self.env["WEFT_SOCKET"]).relative_to(self.container_path)


class Kubelet:
    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.registrations: list[dict[str, object]] = []
        self.health: dict[str, str] = {}  # By device. Empty while no plugin is connected.
        self.pods: dict[str, list[list[str]]] = {}  # "NAMESPACE/NAME": its containers' devices.
        self.refusal = ""  # What Register fails with.
        self.lists = 0  # The calls of List that have begun.
        # Runs in List, between reading the pods and answering.
        self.on_list: Callable[[Any], object] = lambda context: None
        self._servers: list[Any] = []
        self._channel: Any = None
        self._watcher: threading.Thread | None = None
        for name in ("device-plugins", "pod-resources"):
            (directory / name).mkdir(mode=0o750, parents=True)

    def start(self, remove_sockets: bool = True) -> None:
        if remove_sockets:
            for socket in (self.directory / "device-plugins").iterdir():
                socket.unlink()
        self._serve("pod-resources", "v1.PodResourcesLister", "List", self._list)
        self._serve("device-plugins", "v1beta1.Registration", "Register", self._register)

    def stop(self) -> None:
        while self._servers:
            self._servers.pop().stop(0).wait()
        self.disconnect()

    def disconnect(self) -> None:
        channel, watcher = self._channel, self._watcher
        if watcher is not None:
            channel.close()
            watcher.join()

    def await_plugin(self, registrations: int = 1) -> None:
        wait_until(
            lambda: len(self.registrations) >= registrations and self.health, "the plugin's devices"
        )

    def admit(self, pod: str, counts: Sequence[int] = (1,), init: int = 0) -> list[Container]:
        """Allocates for an init container that wants `init` devices, if any, then for the rest."""
        taken = {
            device for held in self.pods.values() for container in held for device in container
        }
        containers: list[Container] = []
        reusable: list[str] = []
        listed = self.pods[pod] = []
        for index, count in enumerate([init, *counts]):
            if count == 0:
                continue
            devices, reusable = reusable[:count], reusable[count:]
            if len(devices) < count:
                devices = self._prefer(sorted(set(self.health) - taken), devices, count)
            taken.update(devices)
            containers.append(self.allocate(devices))
            if index == 0:
                reusable = devices
            else:
                listed.append(devices)
        return containers

    def allocate(self, devices: list[str]) -> Container:
        (reply,) = _unpack(self._call("Allocate", _pack(1, [_pack(1, devices)])))[1]
        given = _unpack(reply)
        assert set(given) == {1, 2}, "only variables and mounts are expected"
        env = {entry[1][0].decode(): entry[2][0].decode() for entry in map(_unpack, given[1])}
        (mount,) = map(_unpack, given[2])
        host_path, container_path = Path(mount[2][0].decode()), Path(mount[1][0].decode())
        return Container(devices, env, host_path, container_path, mount[3] == [1])

    def _prefer(self, free: list[str], required: list[str], count: int) -> list[str]:
        request = _pack(1, free + required) + _pack(2, required) + _varint(3 << 3) + _varint(count)
        (reply,) = _unpack(self._call("GetPreferredAllocation", _pack(1, [request])))[1]
        chosen = [device.decode() for device in _unpack(reply)[1]]
        assert len(set(chosen)) == count and set(required) <= set(chosen) <= {*free, *required}
        return chosen

    def _call(self, method: str, request: bytes) -> bytes:
        return bytes(self._channel.unary_unary(_PLUGIN + method)(request, timeout=TIMEOUT))

    def _serve(self, folder: str, service: str, method: str, handler: object) -> None:
        server = grpc.server(ThreadPoolExecutor(4))
        methods = {method: grpc.unary_unary_rpc_method_handler(handler)}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
        server.add_insecure_port(f"unix:{self.directory / folder}/kubelet.sock")
        server.start()
        self._servers.append(server)

    def _register(self, request: bytes, context: Any) -> bytes:
        if self.refusal:
            context.abort(grpc.StatusCode.UNKNOWN, self.refusal)
        fields = _unpack(request)
        version, endpoint, resource = (fields[number][0].decode() for number in (1, 2, 3))
        self.disconnect()
        self._channel = grpc.insecure_channel(
            f"unix:{self.directory}/device-plugins/{endpoint}",
            [("grpc.use_local_subchannel_pool", 1), ("grpc.enable_http_proxy", 0)],
        )
        options = _unpack(self._call("GetDevicePluginOptions", b""))
        watcher = threading.Thread(target=self._watch, args=[self._channel])
        watcher.start()
        self._watcher = watcher
        self.registrations.append(
            {
                "version": version,
                "resource": resource,
                "pre_start": options[1] == [1],
                "prefers": options[2] == [1],
            }
        )
        return b""

    def _watch(self, channel: Any) -> None:
        # A closed channel raises ValueError.
        with contextlib.suppress(grpc.RpcError, ValueError):
            for reply in channel.unary_stream(_PLUGIN + "ListAndWatch")(b""):
                devices = map(_unpack, _unpack(reply)[1])
                self.health = {each[1][0].decode(): each[2][0].decode() for each in devices}
        self.health = {}

    def _list(self, request: bytes, context: Any) -> bytes:
        def container(devices: list[str], resource: str = RESOURCE) -> bytes:
            entries = [_pack(1, [resource]) + _pack(2, [device]) for device in devices]
            return _pack(1, ["main"]) + _pack(2, entries)

        # Another plugin's devices may have the same ids.
        pods = {"other/gpu-user": [container(list(self.health), "example.com/gpu")]}
        pods |= {name: list(map(container, held)) for name, held in list(self.pods.items())}
        entries = []
        for full_name, containers in pods.items():
            namespace, name = full_name.split("/", 1)
            entries.append(_pack(1, [name]) + _pack(2, [namespace]) + _pack(3, containers))
        self.lists += 1
        self.on_list(context)
        return _pack(1, entries)


class Plugin:
    """A device plugin that keeps its flags across restarts."""

    def __init__(self, testbed: Testbed, kubelet: Kubelet, pod_dir: Path) -> None:
        self.pod_dir = pod_dir
        self.address = f"127.0.0.1:{free_port()}"
        self.command: list[object] = [BIN_DIR / "weftd", "device-plugin", "--pod-dir", pod_dir]
        self.command += ["--kubelet-dir", kubelet.directory, "--metrics-listen", self.address]
        self._testbed = testbed
        self.process: Process

    def start(self, *flags: object, host: Host = LOCAL) -> None:
        """Waits until it has started, whether or not a kubelet is there."""
        self.command += flags
        self.process = self._testbed.spawn(self.command, host=host)
        wait_until(lambda: self.http_get("/metrics")[0] == 200, "the plugin to start")

    def http_get(self, path: str) -> tuple[int, str]:
        assert self.process.running, self.process.log()
        curl = ("curl", "--disable", "--silent", "--write-out", "%{http_code}")
        output = LOCAL.run(*curl, f"http://{self.address}{path}", check=False).stdout
        return int(output[-3:]), output[:-3]

    def metric(self, name: str) -> float:
        return Metrics(self.http_get("/metrics")[1]).value(f"weft_device_plugin_{name}")
