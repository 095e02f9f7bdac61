"""Nodes: emulated guests on the control plane's bridge. Only there do containers run."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from support import LOCAL, Host, Testbed, find_tool
from support.guest import debian_kernel, install_program, pack_initramfs

from . import control_plane, images
from .control_plane import Client, issue_identity
from .tools import KUBERNETES, PATIENCE, RUNTIME, Object, eventually

_HERE = Path(__file__).parent
_MODULES = (
    *("crc32c_generic", "virtio_pci", "virtio_blk", "virtio_net", "ext4"),
    *("9pnet_virtio", "9p", "overlay", "bridge", "veth"),
)
_RUNTIME_PROGRAMS = (
    *("usr/bin/containerd", "usr/bin/containerd-shim-runc-v2", "usr/bin/ctr", "usr/sbin/runc"),
    *("usr/lib/cni/bridge", "usr/lib/cni/host-local", "usr/lib/cni/loopback"),
)
_SHELL_PORT = 2323

_CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
cni.bin_dir = "/bin"
cni.conf_dir = "/node/cni"
"""

_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "cgroupDriver": "cgroupfs",
    "authentication": {"x509": {"clientCAFile": "/node/ca.crt"}},
    "tlsCertFile": "/node/tls.crt",
    "tlsPrivateKeyFile": "/node/tls.key",
    "resolvConf": "",
    "makeIPTablesUtilChains": False,
    "runtimeRequestTimeout": "10m",
    # How soon a changed ConfigMap reaches a pod. The default is a minute.
    "syncFrequency": "20s",
    # Less to do while idle.
    "localStorageCapacityIsolation": False,
    "nodeStatusUpdateFrequency": "20s",
}


@dataclass(frozen=True)
class Node:
    number: int

    @property
    def name(self) -> str:
        return f"node-{self.number}"

    @property
    def address(self) -> str:
        return f"192.0.2.{self.number}"

    def run(self, host: Host, script: str) -> str:
        """Runs a shell script in the guest as root, from the cluster's `host`, for its output."""
        connect = ("busybox", "nc", self.address, _SHELL_PORT)
        session = f"exec 2>&1\n{script}\nexit\n"
        return str(host.run(*connect, input=session, timeout=PATIENCE).stdout)


NODES = (Node(1), Node(2))


def start_nodes(testbed: Testbed, client: Client) -> None:
    """Returns once they are ready. They have no images yet."""
    directory = testbed.directory
    (directory / "images").mkdir()
    kernel = debian_kernel(_MODULES)
    _make_initramfs(directory, kernel)
    _make_disk(directory)
    for node in NODES:
        client.host.run("ip", "tuntap", "add", node.name, "mode", "tap")
        client.host.run("ip", "link", "set", node.name, "master", control_plane.BRIDGE, "up")
        _configure(node, directory)
    guests = [testbed.spawn(_qemu(node, directory, kernel), host=client.host) for node in NODES]

    def all_registered() -> bool:
        for guest in guests:
            if not guest.running:
                raise RuntimeError(f"a node stopped:\n{guest.log()[-2000:]}")
        return len(client.get("nodes")["items"]) == len(NODES)

    eventually(all_registered, "the nodes to register")
    client.kubectl("wait", "nodes", "--all", "--for=condition=Ready", f"--timeout={PATIENCE:g}s")


def import_images(client: Client) -> None:
    """Gives each node the archives in the cluster's folder `images`."""
    # Even an idle kubelet would take much of an emulated processor.
    script = """set -e
        kill -STOP $(cat /run/kubelet.pid)
        trap 'kill -CONT $(cat /run/kubelet.pid)' EXIT
        for archive in /images/*.tar; do ctr --namespace k8s.io images import "$archive"; done
        echo imported"""
    with ThreadPoolExecutor() as pool:
        for run in [pool.submit(node.run, client.host, script) for node in NODES]:
            if not (output := run.result()).endswith("imported\n"):
                raise RuntimeError(f"a node could not import the images:\n{output}")


def _new_tree(tree: Path, init: str) -> Path:
    for folder in ("bin", "dev", "etc", "lib", "lib64", "proc", "run", "sys", "tmp"):
        (tree / folder).mkdir(parents=True)
    install_program(Path(str(find_tool("busybox"))), tree, "bin")
    shutil.copy(_HERE / init, tree / "init")
    return tree


def _make_initramfs(directory: Path, kernel: Path) -> None:
    tree = _new_tree(directory / "initramfs-tree", "initramfs_init.sh")
    shutil.copytree(kernel / "modules", tree / "modules")
    pack_initramfs(tree, directory / "initramfs")
    shutil.rmtree(tree)


def _make_disk(directory: Path) -> None:
    tree = _new_tree(directory / "disk-tree", "node_init.sh")
    for program in (KUBERNETES / "kubelet", *(RUNTIME / name for name in _RUNTIME_PROGRAMS)):
        install_program(program, tree, "bin")
    (tree / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    (tree / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (tree / "etc/resolv.conf").touch()
    LOCAL.run("mke2fs", "-q", "-t", "ext4", "-d", tree, directory / "disk", "4G", timeout=PATIENCE)
    shutil.rmtree(tree)


def _configure(node: Node, directory: Path) -> None:
    """Writes what the guest finds in /node."""
    subject = f"/O=system:nodes/CN=system:node:{node.name}"
    folder = issue_identity(directory, node.name, subject, node.address)
    (folder / "settings").write_text(
        f"name={node.name} address={node.address} shell_port={_SHELL_PORT}\n"
    )
    (folder / "containerd.toml").write_text(_CONTAINERD)
    (folder / "kubelet.json").write_text(json.dumps(_KUBELET))
    # The node reaches its pods, for probes. Pods have no route off it, except through Weft.
    addresses = {"type": "host-local", "subnet": f"10.244.{node.number}.0/24"}
    network: Object = {"cniVersion": "1.0.0", "name": "pods", "type": "bridge", "ipam": addresses}
    network["isGateway"] = True
    (folder / "cni").mkdir()
    (folder / "cni/pods.conf").write_text(json.dumps(network))


def _qemu(node: Node, directory: Path, kernel: Path) -> list[object]:
    shared = "security_model=none,readonly=on"
    return [
        *("qemu-system-x86_64", "-accel", "tcg", "-cpu", "qemu64", "-smp", 1, "-m", 2048),
        *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot"),
        *("-kernel", kernel / "vmlinuz", "-initrd", directory / "initramfs"),
        # A starved guest would fail the check of its timer, and mitigations slow emulation down.
        *("-append", "console=ttyS0 quiet panic=-1 no_timer_check mitigations=off"),
        *("-drive", f"file={directory}/disk,format=raw,if=virtio,snapshot=on"),
        *("-netdev", f"tap,id=net,ifname={node.name},script=no,downscript=no"),
        *("-device", f"virtio-net-pci,netdev=net,romfile=,mac=02:00:00:00:00:{node.number:02x}"),
        *("-virtfs", f"local,path={directory / node.name},mount_tag=node,{shared}"),
        *("-virtfs", f"local,path={directory}/images,mount_tag=images,{shared}"),
    ]
