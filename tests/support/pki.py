"""A directory of `weftctl trial-certs`."""

from pathlib import Path

from .process import BIN_DIR, LOCAL, Host
from .volume import project


class Pki:
    """Its contexts are admin, viewer, owner-ml and owner-web."""

    def __init__(self, directory: Path, *flags: object, host: Host = LOCAL) -> None:
        owners = ("--owner", "ml", "--owner", "web")
        host.run(BIN_DIR / "weftctl", "trial-certs", directory, *owners, *flags)
        self.directory = directory
        self.contexts = directory / "contexts.yaml"
        self.ca = directory / "ca.crt"
        self.gateway_files = directory / "gateway"

    def token(self, user: str) -> str:
        return (self.directory / f"{user}.token").read_text().strip()

    def curl_options(self, address: str) -> tuple[object, ...]:
        """Lead https://weft-gateway to `address`, and check that a gateway answers."""
        return ("--cacert", self.ca, "--connect-to", f"weft-gateway:443:{address}")

    def mount(self, target: Path, **replaced: str) -> None:
        """Puts the gateway's files at `target`, or swaps them, as the kubelet does a Secret's.

        A keyword such as tls_key gives other content for tls.key.
        """
        files = {path.name: path.read_text() for path in self.gateway_files.iterdir()}
        project(target, files | {name.replace("_", "."): text for name, text in replaced.items()})
