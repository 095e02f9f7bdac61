"""Images as OCI archives, made from programs that are already built."""

import gzip
import hashlib
import io
import json
import os
import tarfile
import tempfile
from collections.abc import Sequence
from pathlib import Path

from support import BIN_DIR, LOCAL, ROOT, find_tool
from support.exercise import PROGRAM
from support.guest import install_program

from .tools import PATIENCE, Object

GATEWAY = "localhost/weft"
# The same files under two tags, for an upgrade.
TAGS = ("old", "new")
TENANT = "localhost/tenant:1"
PAUSE = "localhost/pause:1"

_MEDIA = "application/vnd.oci.image"


def write_images(directory: Path, gateway_root: Path | None = None) -> None:
    """Writes an archive of each image. `gateway_root` has the files of one built elsewhere."""
    with tempfile.TemporaryDirectory() as name:
        work = Path(name)
        if gateway_root is None:
            gateway_root = work / "gateway"
            LOCAL.run(ROOT / "deploy/image-root.sh", gateway_root, BIN_DIR, timeout=PATIENCE)
        names = [f"{GATEWAY}:{tag}" for tag in TAGS]
        _write_archive(directory / "gateway.tar", names, gateway_root, ["weftd"])

        tenant = _tree_with(PROGRAM, work / "tenant")
        _write_archive(directory / "tenant.tar", [TENANT], tenant, [f"/bin/{PROGRAM.name}"])

        pause = _tree_with(Path(str(find_tool("busybox"))), work / "pause")
        sleep = ["/bin/busybox", "sleep", "1000000"]
        _write_archive(directory / "pause.tar", [PAUSE], pause, sleep)


def _tree_with(program: Path, tree: Path) -> Path:
    for folder in ("bin", "lib", "lib64"):
        (tree / folder).mkdir(parents=True)
    install_program(program, tree, "bin")
    for path in (tree, *tree.rglob("*")):
        path.chmod(0o755)
    return tree


def _layer(tree: Path) -> bytes:
    def with_capabilities(member: tarfile.TarInfo) -> tarfile.TarInfo:
        if member.isfile() and "security.capability" in os.listxattr(tree / member.name):
            value = os.getxattr(tree / member.name, "security.capability")
            text = value.decode(errors="surrogateescape")
            member.pax_headers = {"SCHILY.xattr.security.capability": text}
        return member

    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(tree, ".", filter=with_capabilities)
    return layer.getvalue()


def _digest(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def _write_archive(path: Path, names: Sequence[str], tree: Path, entrypoint: list[str]) -> None:
    files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}

    def blob(kind: str, content: bytes) -> Object:
        digest = _digest(content)
        files[f"blobs/{digest.replace(':', '/')}"] = content
        return {"mediaType": f"{_MEDIA}.{kind}", "digest": digest, "size": len(content)}

    layer = _layer(tree)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"User": "65532:65532", "Env": ["PATH=/usr/local/bin"], "Entrypoint": entrypoint},
        "rootfs": {"type": "layers", "diff_ids": [_digest(layer)]},
    }
    manifest = {
        "schemaVersion": 2,
        "config": blob("config.v1+json", json.dumps(config).encode()),
        "layers": [blob("layer.v1.tar+gzip", gzip.compress(layer, compresslevel=1))],
    }
    image = blob("manifest.v1+json", json.dumps(manifest).encode())
    images = [image | {"annotations": {"io.containerd.image.name": name}} for name in names]
    files["index.json"] = json.dumps({"schemaVersion": 2, "manifests": images}).encode()
    with tarfile.open(path, "w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
