"""weftctl backup and weftctl restore."""

import random
import resource
import signal
import stat
import threading

import pytest

from support.attach_client import Code
from support.storage import (
    Manifests,
    cat,
    listed,
    overwrite,
    put,
    region_files,
    remove_stores,
    short_name,
)

TOKEN = "a-token-of-the-domain"
TENANT = f"""
- {{kind: Fabric, name: ml, secret: a secret of the fabric, peer_timeout: 90s}}
- {{kind: Domain, name: ml/train, token: {TOKEN}}}
- {{kind: Endpoint, name: ml/train/rank0, send_queue_size: 7}}
"""
DATA = "ml/train/data"


@pytest.fixture
def content(seed):
    return random.Random(seed).randbytes((2 << 20) + 5)


@pytest.fixture
def backup(testbed, gateway, content):
    gateway.ctl("apply", "-f", "-", input=TENANT)
    put(gateway, DATA, content, "--label", "stage=raw", "--fabric-access", "read")
    put(gateway, "ml/train/small", b"small")
    path = testbed.directory / "node.backup"
    gateway.ctl("backup", path)
    return path


def restore(gateway, *arguments):
    """What became of each resource, but those that --dev makes."""
    rows = gateway.ctl_json("restore", *arguments)
    results = {short_name(row["name"]): row["result"] for row in rows}
    return {name: result for name, result in results.items() if not name.startswith("default")}


def admits(connect, gateway, token=TOKEN):
    return connect(gateway, None).hello("ml/train", token=token).code == Code.OK


def test_a_new_node_gets_all_that_was_backed_up(gateway, remote, backup, content, connect):
    assert stat.S_IMODE(backup.stat().st_mode) == 0o600
    planned = restore(remote, backup, "--dry-run")
    assert listed(remote, "fabrics") == ["default"]

    assert restore(remote, backup) == planned
    remote.restart(signal.SIGKILL)

    assert list(planned.values()) == ["created"] * 5
    assert cat(remote, DATA) == content and admits(connect, remote)
    for kind, name in (("endpoint", "ml/train/rank0"), ("region", DATA)):
        was, now = (each.ctl_json("get", kind, name) for each in (gateway, remote))
        assert now | {"generation": 0} == was | {"generation": 0}
    remote.ctl("ping", gateway.address, "--fabric", "ml", "--count", "1")
    assert set(restore(remote, backup).values()) == {"left"}


def test_a_restore_on_a_live_node_loses_nothing_newer(gateway, backup, content, connect):
    newer_token = "the-token-in-its-place"
    gateway.ctl("update", "domain", "ml/train", "--attach-token-file", "-", input=newer_token)
    overwrite(gateway, "ml/train/small", bytes(5))
    put(gateway, "ml/train/later", b"later")
    gateway.ctl("delete", "region", DATA)
    program = connect(gateway, None)
    program.hello("ml/train", token=newer_token).ok()

    report = gateway.ctl("restore", backup).stdout.splitlines()

    assert "domain ml/train left: it exists, and was changed or made again since" in report
    assert "region ml/train/small left: it exists, with bytes of its own" in report
    assert f"region {DATA} created" in report
    assert cat(gateway, DATA) == content
    assert (cat(gateway, "ml/train/small"), cat(gateway, "ml/train/later")) == (bytes(5), b"later")
    assert not admits(connect, gateway)
    assert program.open("still-attached")


def test_zeros_that_were_put_since_are_newer_bytes_too(gateway, backup):
    gateway.ctl("delete", "region", "ml/train/small")
    put(gateway, "ml/train/small", bytes(5))

    assert restore(gateway, backup)["ml/train/small"] == "left"

    assert cat(gateway, "ml/train/small") == bytes(5)


def test_a_domain_that_was_deleted_since_comes_back_closed_unless_named(gateway, backup, connect):
    gateway.ctl("delete", "fabric", "ml", "--force")
    assert "deleted after the backup" in gateway.ctl("restore", backup).stdout
    assert not admits(connect, gateway)

    gateway.ctl("delete", "fabric", "ml", "--force")
    gateway.ctl("restore", backup, "ml")

    assert admits(connect, gateway)


def test_one_region_can_be_restored_alone(remote, backup):
    assert list(restore(remote, backup, "ml/train/small")) == ["ml", "ml/train", "ml/train/small"]
    assert remote.ctl("restore", backup, "ml/train/absent", check=False).returncode == 3


def test_another_tenant_of_that_name_gets_nothing_unless_named(remote, backup):
    remote.ctl("apply", "-f", "-", input="{kind: Fabric, name: ml, secret: of another team}")

    refused = remote.ctl("restore", backup, check=False)

    assert refused.returncode == 4 and "may be another tenant's" in refused.stdout
    assert listed(remote, "domains") == ["default/default"]
    assert restore(remote, backup, "ml")[DATA] == "created"


def test_regions_that_a_reboot_emptied_are_refilled(gateway, backup, content):
    gateway.kill()
    for file in region_files(gateway):
        file.unlink()
    gateway.start()

    assert restore(gateway, backup, "--dry-run")[DATA] == "refilled"
    assert gateway.ctl_json("get", "region", DATA)["state"] == "memory-lost"
    assert restore(gateway, backup)[DATA] == "refilled"
    assert cat(gateway, DATA) == content


def test_regions_that_manifests_made_again_are_refilled(testbed, backup):
    declared = TENANT + "- {kind: Region, name: ml/train/small, size: 5, retain: true}\n"
    gateway = Manifests(testbed, declared).gateway

    assert restore(gateway, backup)["ml/train/small"] == "refilled"

    assert cat(gateway, "ml/train/small") == b"small"


def test_newer_bytes_that_are_set_aside_are_not_passed_over(gateway, backup):
    overwrite(gateway, "ml/train/small", b"newer")
    gateway.kill()
    remove_stores(gateway)
    gateway.start()

    assert restore(gateway, backup)["ml/train/small"] == "left"

    gateway.ctl("recover", "ml/train/small")
    assert cat(gateway, "ml/train/small") == b"newer"


def test_what_was_not_whole_is_not_restored_as_ready(testbed, gateway, remote):
    put(gateway, "default/default/lost", b"lost")
    gateway.ctl("create", "region", "default/default/scratch", "--size", "4096")
    gateway.kill()
    region_files(gateway)[0].unlink()
    gateway.start()
    path = testbed.directory / "backup"

    assert "default/default/lost is not whole" in gateway.ctl("backup", path).stderr
    remote.ctl("restore", path)

    assert [each["state"] for each in remote.ctl_json("list", "regions")] == ["memory-lost"] * 2


def test_bytes_that_change_during_a_backup_are_never_mixed_and_ready(testbed, gateway, remote):
    size, name = 8 << 20, "default/default/busy"
    put(gateway, name, bytes(size))
    done = threading.Event()

    def write_as_a_mapping_would():
        # The end is written first, so at no moment is it behind the start.
        with region_files(gateway)[0].open("r+b", buffering=0) as file:
            for count in range(1, 1 << 60):
                for offset in (size - 8, 0):
                    file.seek(offset)
                    file.write(count.to_bytes(8, "big"))
                if done.is_set():
                    return

    writer = threading.Thread(target=write_as_a_mapping_would)
    writer.start()
    try:
        report = gateway.ctl_json("backup", testbed.directory / "backup")
    finally:
        done.set()
        writer.join()
    remote.ctl("restore", testbed.directory / "backup")

    content = cat(remote, name, "--allow-incomplete")
    lead = int.from_bytes(content[-8:], "big") - int.from_bytes(content[:8], "big")
    state = remote.ctl_json("get", "region", name)["state"]
    assert state == ("incomplete" if report["not_whole"] else "ready")
    assert state == "incomplete" or lead in (0, 1)


def test_a_damaged_file_is_refused_before_any_change(testbed, remote, backup):
    sound = backup.read_bytes()
    flipped = bytearray(sound)
    flipped[-100_000] ^= 1
    harms = [
        (sound[:-16], "cut short"),
        (sound[: len(sound) // 2], "cut short"),
        (bytes(flipped), "fails its checksum"),
        (sound + b"x", "after its end"),
        (sound.replace(b"weft backup 1", b"weft backup 2", 1), "has format"),
        (b"", "is not a file that `weftctl backup` wrote"),
    ]

    for spoilt, words in harms:
        backup.write_bytes(spoilt)
        refused = remote.ctl("restore", backup, check=False)
        assert refused.returncode == 2 and words in refused.stderr

    assert listed(remote, "fabrics") == ["default"]


def test_a_backup_that_fails_leaves_the_earlier_one(testbed, gateway, backup):
    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))

    earlier = backup.read_bytes()

    assert gateway.ctl("backup", backup, check=False).returncode == 4
    failed = gateway.ctl("backup", backup, "--force", check=False, preexec_fn=fill_disk)

    assert failed.returncode != 0 and "cannot write" in failed.stderr
    assert backup.read_bytes() == earlier
    assert list(testbed.directory.glob("node.backup*")) == [backup]
