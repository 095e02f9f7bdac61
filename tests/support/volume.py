"""A ConfigMap or a Secret, as the kubelet mounts it."""

import shutil
import tempfile
from collections.abc import Mapping
from pathlib import Path


def project(target: Path, files: Mapping[str, str]) -> None:
    """Makes `target` hold `files`, by swapping its link ..data to a new version."""
    target.mkdir(parents=True, exist_ok=True)
    version = Path(tempfile.mkdtemp(prefix="..", dir=target))
    for name, content in files.items():
        (version / name).write_text(content)
    data = target / "..data"
    former = data.resolve() if data.exists() else None
    (target / "..next").symlink_to(version.name)
    (target / "..next").rename(data)
    shown = {path.name for path in target.iterdir() if not path.name.startswith("..")}
    for name in files.keys() - shown:
        (target / name).symlink_to(f"..data/{name}")
    for name in shown - files.keys():
        (target / name).unlink()
    if former:
        shutil.rmtree(former)
