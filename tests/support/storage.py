"""Retained regions, and a gateway's manifests, for the tests of stored data."""

from pathlib import Path
from typing import Any

from .gateway import Gateway
from .testbed import Testbed
from .volume import project
from .waiting import wait_until


def put(gateway: Gateway, name: str, content: bytes, *flags: object) -> None:
    gateway.ctl("put", "-", name, *flags, input=content, text=False)


def cat(gateway: Gateway, name: str, *flags: object) -> bytes:
    content: bytes = gateway.ctl("cat", name, *flags, text=False).stdout
    return content


def overwrite(gateway: Gateway, name: str, content: bytes) -> None:
    """Fills a region that exists."""
    source = f"{name}.source"
    put(gateway, source, content)
    gateway.ctl("copy", source, name)
    gateway.ctl("delete", "region", source)


def short_name(name: str) -> str:
    return "/".join(name.split("/")[1::2])


def listed(gateway: Gateway, kinds: str) -> list[str]:
    return sorted(short_name(each["name"]) for each in gateway.ctl_json("list", kinds))


def set_aside(gateway: Gateway) -> dict[str, Any]:
    """By the region's name, or by id for a file with no note."""
    return {
        short_name(each["region"]["name"]) if "region" in each else each["id"]: each
        for each in gateway.ctl_json("list", "set-aside")
    }


def region_files(gateway: Gateway) -> list[Path]:
    return sorted((gateway.state_dir / "regions").glob("weft-*"))


def remove_stores(gateway: Gateway) -> None:
    for path in gateway.state_dir.glob("*.db*"):
        path.unlink()


def await_log(gateway: Gateway, text: str) -> None:
    wait_until(lambda: text in gateway.log(), f"the log to say {text!r}")


class Manifests:
    """A gateway that follows manifests."""

    def __init__(self, testbed: Testbed, text: str, *flags: object, name: str = "declared") -> None:
        self.directory = testbed.directory / name
        project(self.directory, {"weft.yaml": text})
        self.gateway = testbed.gateway("--manifest-dir", self.directory, *flags)

    def declare(self, text: str, regions: list[str]) -> None:
        """Changes them, and waits until exactly these regions exist."""
        project(self.directory, {"weft.yaml": text})
        wait_until(lambda: listed(self.gateway, "regions") == regions, f"the regions {regions}")
