"""Whole state directories, with their retained regions, as a released gateway wrote them.

Each archive in released/ is named for the commit and for the signal that stopped the gateway.
After SIGKILL, all that it stored is still in the write-ahead log. Never edit an archive.
"""

from pathlib import Path

import pytest

from support import Testbed
from support.storage import await_log, cat, listed, region_files, remove_stores, set_aside

ARCHIVES = sorted((Path(__file__).parent / "released").glob("*.tar.xz"))
WEIGHTS = (b"weights" * 5000)[:5000]
RETAINED = {
    "default/default/source": WEIGHTS,
    "ml/train/copy": WEIGHTS,
    "ml/train/data": (b"data" * 9001)[:9001],
    "ml/train/weights": WEIGHTS,
}

each_archive = pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)


@pytest.fixture
def testbed():
    """On tmpfs, where the regions were. On a disk they would count as from another boot."""
    with Testbed(parent=Path("/dev/shm")) as testbed:
        yield testbed


def unpack(testbed, archive, *flags):
    gateway = testbed.gateway(*flags, start=False)
    gateway.state_dir.mkdir(mode=0o700)
    gateway.host.run("tar", "--extract", "--no-same-owner", "-f", archive, "-C", gateway.state_dir)
    return gateway


@each_archive
def test_all_of_it_opens(testbed, connect, archive):
    gateway = unpack(testbed, archive, "--manifest-dir", testbed.directory / "missing")
    files = region_files(gateway)

    for _ in range(2):
        gateway.start()
        assert {name: cat(gateway, name) for name in RETAINED} == RETAINED
        assert listed(gateway, "regions") == sorted([*RETAINED, "ml/train/scratch"])
        assert len(listed(gateway, "transfers")) == 2
        assert gateway.ctl_json("get", "fabric", "ml")["peer_timeout"] == "90s"
        assert gateway.ctl_json("get", "endpoint", "ml/train/rank0")["send_queue_size"] == 7
        node = gateway.ctl_json("get", "node")
        assert node["desired_state"]["applied_digest"] and node["id"] in files[0].name
        connect(gateway, None).hello("ml/train", token="a-token-of-the-domain").ok()
        assert set_aside(gateway) == {} and region_files(gateway) == files
        gateway.kill()


@each_archive
def test_after_one_start_its_files_outlive_the_stores(testbed, archive):
    gateway = unpack(testbed, archive)
    gateway.start()
    gateway.kill()
    remove_stores(gateway)
    gateway.start()
    gateway.ctl("create", "fabric", "ml", "--secret-file", "-", input="a secret of the fabric")
    gateway.ctl("create", "domain", "ml/train")

    assert sorted(set_aside(gateway)) == sorted(RETAINED)
    gateway.ctl("recover", "ml/train/data")

    assert cat(gateway, "ml/train/data") == RETAINED["ml/train/data"]
    region = gateway.ctl_json("get", "region", "ml/train/data")
    assert region["labels"] == {"stage": "raw"}
    assert (region["domain_access"], region["fabric_access"]) == ("read", "none")


def test_a_log_that_was_lost_before_the_upgrade_costs_no_bytes(testbed):
    gateway = unpack(testbed, Path(__file__).parent / "released" / "a9fb174-sigkill.tar.xz")
    files = region_files(gateway)
    (gateway.state_dir / "resources.db-wal").unlink()

    gateway.start()

    await_log(gateway, "does not know 4 files")
    assert region_files(gateway) == files
    found = []
    for file in set_aside(gateway):
        gateway.ctl("recover", file, f"default/default/{file}")
        found.append(cat(gateway, f"default/default/{file}", "--allow-incomplete").rstrip(b"\0"))
    assert sorted(found) == sorted(RETAINED.values())
