"""A directory of `weftctl trial-certs`."""

import shutil
import tempfile
from pathlib import Path

from .process import BIN_DIR, LOCAL


class Pki:
    """Its contexts are admin, viewer, owner-ml and owner-web."""

    def __init__(self, directory: Path, *flags: object) -> None:
        owners = ("--owner", "ml", "--owner", "web")
        LOCAL.run(BIN_DIR / "weftctl", "trial-certs", directory, *owners, *flags)
        self.directory = directory
        self.contexts = directory / "contexts.yaml"
        self.ca = directory / "ca.crt"
        self.gateway_files = directory / "gateway"

    def token(self, user: str) -> str:
        return (self.directory / f"{user}.token").read_text().strip()

    def mount(self, target: Path, **replaced: str) -> None:
        """Puts the gateway's files at `target`, or swaps them, as the kubelet does a Secret's.

        A keyword such as tls_key gives other content for tls.key.
        """
        target.mkdir(exist_ok=True)
        version = Path(tempfile.mkdtemp(prefix="..", dir=target))
        shutil.copytree(self.gateway_files, version, dirs_exist_ok=True)
        for name, content in replaced.items():
            (version / name.replace("_", ".")).write_text(content)
        data = target / "..data"
        former = data.resolve() if data.exists() else None
        (target / "..next").symlink_to(version.name)
        (target / "..next").rename(data)
        if former:
            shutil.rmtree(former)
        else:
            for file in version.iterdir():
                (target / file.name).symlink_to(f"..data/{file.name}")
