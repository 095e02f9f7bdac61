"""A store that lacks acknowledged changes, and files that no store knows."""

import json
import shutil
import signal

import pytest

from support.attach_client import Code
from support.storage import (
    await_log,
    cat,
    listed,
    overwrite,
    put,
    region_files,
    remove_stores,
    set_aside,
)

REGION = "default/default/r"
FIVE = {f"{REGION}{number}": bytes([number]) * (5000 + number) for number in range(1, 6)}
OLD_TOKEN = "the-token-that-leaked"
NEW_TOKEN = "the-token-in-its-place"


def make_domain(gateway, name="ml/train"):
    gateway.ctl("create", "fabric", "ml")
    gateway.ctl("create", "domain", name, "--attach-token-file", "-", input=OLD_TOKEN)


def replace_token(gateway):
    gateway.ctl("update", "domain", "ml/train", "--attach-token-file", "-", input=NEW_TOKEN)


def admits(connect, gateway, token):
    return connect(gateway, None).hello("ml/train", token=token).code == Code.OK


def change_three_bytes(state):
    log = state / "resources.db-wal"
    content = bytearray(log.read_bytes())
    middle = len(content) // 2
    content[middle : middle + 3] = bytes(byte ^ 0xFF for byte in content[middle : middle + 3])
    log.write_bytes(content)


def copy_stores(source, target, pattern):
    target.mkdir(exist_ok=True)
    for path in target.glob(pattern):
        path.unlink()
    for path in source.glob(pattern):
        shutil.copy(path, target)


HARMS = {
    "log damaged": change_three_bytes,
    "log removed": lambda state: (state / "resources.db-wal").unlink(),
    "emptied": lambda state: (state / "resources.db").write_bytes(b""),
    "removed": lambda state: (state / "resources.db").unlink(),
    "older": lambda state: copy_stores(state.parent / "copy", state, "resources.db*"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_changes_that_the_store_lacks_are_noticed_and_put_back(testbed, gateway, connect, harm):
    make_domain(gateway)
    gateway.ctl("create", "domain", "ml/deleted")
    identity = gateway.ctl_json("get", "node")["id"]
    copy_stores(gateway.state_dir, testbed.directory / "copy", "resources.db*")
    for name, content in FIVE.items():
        put(gateway, name, content)
    replace_token(gateway)
    gateway.ctl("delete", "domain", "ml/deleted")
    gateway.kill()
    files = region_files(gateway)

    HARMS[harm](gateway.state_dir)
    gateway.start()

    assert region_files(gateway) == files
    assert {name: cat(gateway, name) for name in FIVE} == FIVE
    assert not admits(connect, gateway, OLD_TOKEN) and admits(connect, gateway, NEW_TOKEN)
    assert listed(gateway, "domains") == ["default/default", "ml/train"]
    assert gateway.ctl_json("get", "node")["id"] == identity
    await_log(gateway, "acknowledged changes were missing")
    assert gateway.metrics().value("weft_store_recovered_changes") > 0
    gateway.restart(signal.SIGKILL)
    assert gateway.metrics().value("weft_store_recovered_changes") == 0


def test_a_damaged_mirror_is_made_again(gateway):
    put(gateway, REGION, b"bytes")
    gateway.kill()
    (gateway.state_dir / "mirror.db").write_bytes(b"x" * 9000)
    gateway.start()
    gateway.stop()

    (gateway.state_dir / "resources.db").unlink()
    gateway.start()

    assert cat(gateway, REGION) == b"bytes"


def test_files_that_no_store_knows_are_set_aside_listed_and_recovered(testbed):
    audit = testbed.directory / "audit.jsonl"
    gateway = testbed.gateway("--audit-log", audit, "--undeclared-grace", "0")
    make_domain(gateway)
    flags = ("--label", "stage=raw", "--domain-access", "read", "--fabric-access", "none")
    put(gateway, "ml/train/data", b"d" * 5001, *flags)
    put(gateway, "ml/train/junk", b"j" * 7)
    gateway.kill()
    files = region_files(gateway)
    remove_stores(gateway)

    gateway.start()
    await_log(gateway, "does not know 2 files")
    gateway.restart()

    assert region_files(gateway) == files
    data = set_aside(gateway)["ml/train/data"]
    assert data["reason"] == "unknown" and "expire_time" not in data
    assert "never" in gateway.ctl("list", "set-aside").stdout
    assert gateway.metrics().value("weft_set_aside_bytes", reason="unknown") == 5008
    assert gateway.ctl_json("get", "node")["region_used_bytes"] == 5008
    assert "fabric ml does not exist" in gateway.ctl("recover", data["id"], check=False).stderr
    make_domain(gateway)
    assert "another tenant" in gateway.ctl("recover", data["id"], check=False).stderr
    gateway.ctl("recover", data["id"], "ml/train/data", "--dry-run")
    gateway.ctl("purge", "ml/train/junk", "--dry-run")
    assert len(set_aside(gateway)) == 2

    gateway.ctl("recover", data["id"], "ml/train/data")
    gateway.ctl("purge", "ml/train/junk")
    gateway.restart(signal.SIGKILL)

    assert cat(gateway, "ml/train/data") == b"d" * 5001
    region = gateway.ctl_json("get", "region", "ml/train/data")
    assert region["labels"] == {"stage": "raw"}
    assert (region["domain_access"], region["fabric_access"]) == ("read", "none")
    assert set_aside(gateway) == {} and len(region_files(gateway)) == 1
    assert gateway.ctl_json("get", "node")["region_used_bytes"] == 5001
    assert gateway.ctl("purge", data["id"], check=False).returncode == 3
    lines = [json.loads(line) for line in audit.read_text().splitlines()]
    done = [line["method"] for line in lines if "SetAside" in line["method"]]
    assert done == ["RestoreSetAside"] * 3 + ["PurgeSetAside"] * 2


def test_set_aside_bytes_take_room_and_a_refusal_says_so(testbed):
    gateway = testbed.gateway("--region-budget", "1MiB")
    put(gateway, REGION, b"x" * 700_000)
    gateway.stop()
    remove_stores(gateway)
    gateway.start()

    refused = gateway.ctl("create", "region", REGION, "--size", "700000", check=False)

    assert refused.returncode == 6 and "list set-aside" in refused.stderr
    gateway.ctl("purge", REGION)
    gateway.ctl("create", "region", REGION, "--size", "700000")


def test_recovering_overwrites_no_bytes(gateway):
    put(gateway, REGION, b"older")
    gateway.stop()
    remove_stores(gateway)
    gateway.start()
    put(gateway, REGION, b"newer")

    refused = gateway.ctl("recover", REGION, REGION, check=False)
    gateway.ctl("recover", REGION, f"{REGION}.old")

    assert refused.returncode == 4 and "bytes of its own" in refused.stderr
    assert (cat(gateway, REGION), cat(gateway, f"{REGION}.old")) == (b"newer", b"older")


def test_a_file_with_no_note_is_recovered_as_incomplete_and_private(gateway):
    put(gateway, REGION, b"x" * 5000)
    gateway.stop()
    remove_stores(gateway)
    (note,) = (gateway.state_dir / "regions").glob("note-*")
    note.write_bytes(note.read_bytes()[:-1])
    gateway.start()
    (file,) = set_aside(gateway)

    assert gateway.ctl("recover", file, check=False).returncode == 2
    too_small = gateway.ctl("recover", file, REGION, "--size", "4096", check=False)
    gateway.ctl("recover", file, REGION, "--size", "5000")

    assert "4097 to 8192" in too_small.stderr
    region = gateway.ctl_json("get", "region", REGION)
    assert (region["state"], region["fabric_access"]) == ("incomplete", "none")
    assert cat(gateway, REGION, "--allow-incomplete") == b"x" * 5000


def test_a_whole_older_state_directory_revives_no_token_or_access(testbed, gateway, connect):
    make_domain(gateway)
    put(gateway, "ml/train/known", b"known")
    copy_stores(gateway.state_dir, testbed.directory / "copy", "*.db*")
    replace_token(gateway)
    gateway.ctl("update", "region", "ml/train/known", "--fabric-access", "none")
    put(gateway, "ml/train/later", b"later")
    gateway.kill()

    copy_stores(testbed.directory / "copy", gateway.state_dir, "*.db*")
    gateway.start()

    assert not admits(connect, gateway, OLD_TOKEN)
    assert gateway.ctl_json("get", "region", "ml/train/known")["fabric_access"] == "none"
    assert gateway.metrics().value("weft_store_went_back") == 1
    gateway.ctl("recover", "ml/train/later")
    assert cat(gateway, "ml/train/later") == b"later"
    replace_token(gateway)
    gateway.ctl("update", "domain", "ml/train", "--closed", "off")
    gateway.restart()
    assert admits(connect, gateway, NEW_TOKEN)


def test_a_start_without_the_region_directory_loses_nothing(testbed, gateway):
    put(gateway, REGION, b"bytes")
    put(gateway, f"{REGION}2", b"older")
    gateway.stop()
    gateway.flags = ["--region-dir", testbed.directory / "not-mounted"]
    gateway.start()
    assert gateway.ctl_json("get", "region", REGION)["state"] == "memory-lost"
    overwrite(gateway, f"{REGION}2", b"newer")
    gateway.stop()

    gateway.flags = []
    gateway.start()

    assert cat(gateway, REGION) == b"bytes"
    # These bytes were superseded, so only an administrator brings them back.
    assert gateway.ctl_json("get", "region", f"{REGION}2")["state"] == "memory-lost"
    gateway.ctl("recover", f"{REGION}2")
    assert cat(gateway, f"{REGION}2") == b"older" and set_aside(gateway) == {}


def test_the_rest_of_a_file_that_was_cut_short_is_kept(gateway):
    put(gateway, REGION, b"x" * 20_000)
    gateway.stop()
    (file,) = region_files(gateway)
    file.write_bytes(b"x" * 9000)

    gateway.start()

    assert set_aside(gateway)[REGION]["reason"] == "damaged"
    gateway.ctl("recover", REGION)
    assert gateway.ctl_json("get", "region", REGION)["state"] == "incomplete"
    assert cat(gateway, REGION, "--allow-incomplete") == b"x" * 9000 + bytes(11_000)


def test_only_administrators_reach_stored_data(testbed):
    gateway = testbed.secure_gateway()
    gateway.ctl("create", "fabric", "ml")
    backup = testbed.directory / "backup"
    gateway.ctl("backup", backup)
    commands = [
        ("list", "set-aside"),
        ("recover", "ml/train/r"),
        ("purge", "ml/train/r"),
        ("backup", testbed.directory / "another"),
        ("restore", backup),
    ]

    for user in ("viewer", "owner-ml"):
        for command in commands:
            assert gateway.ctl("--context", user, *command, check=False).returncode == 8
    assert list(testbed.directory.glob("another*")) == []


def test_a_damaged_mirror_is_kept_if_it_is_the_only_copy(gateway):
    gateway.stop()
    (gateway.state_dir / "resources.db").unlink()
    (gateway.state_dir / "mirror.db").write_bytes(b"x" * 9000)

    gateway.start()

    assert (gateway.state_dir / "mirror.db.damaged").read_bytes() == b"x" * 9000
