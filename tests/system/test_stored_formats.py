"""State directories that earlier releases left, which every later one must take over.

Each state_format_N.json holds one, as SIGTERM left it with a program still attached, and each
applied_format_N.yaml is the applied.yaml of one that followed manifests. Add a file when a format
changes, and never edit an old one.
"""

import contextlib
import fcntl
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from support.attach_client import Mode, Type

FIXTURES = sorted(Path(__file__).parent.glob("state_format_*.json"))
APPLIED = sorted(Path(__file__).parent.glob("applied_format_*.yaml"))


def unpack(stored, state_dir):
    state_dir.mkdir(mode=0o700)
    for name, statements in stored["databases"].items():
        with contextlib.closing(sqlite3.connect(state_dir / name)) as database:
            database.executescript("\n".join(statements))
    for name, file in stored["files"].items():
        (state_dir / name).parent.mkdir(mode=0o700, exist_ok=True)
        with (state_dir / name).open("wb") as out:
            out.truncate(file["size"])
            for offset, text in file["hex_at"].items():
                out.seek(int(offset))
                out.write(bytes.fromhex(text))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.stem)
def test_a_gateway_takes_over_all_that_an_earlier_one_stored(testbed, connect, fixture):
    stored = json.loads(fixture.read_text())
    gateway = testbed.gateway(start=False)
    unpack(stored, gateway.state_dir)
    (lock_file,) = (gateway.state_dir / "attachments").iterdir()

    with lock_file.open() as lock:
        fcntl.lockf(lock, fcntl.LOCK_SH)
        gateway.start()

        program = connect(gateway, domain=None)
        program.hello(ticket=bytes.fromhex(stored["ticket"])).ok()
        endpoint = stored["endpoint"]
        assert program.open("e", mode=Mode.RESUME, resume_id=endpoint) == endpoint
        program.create_region("r", resume_key=stored["region_key"]).ok()
        program.call(Type.RESUMED).ok()

    # On a disk, a region from another boot counts as incomplete.
    kept = gateway.ctl("cat", "default/default/kept", "--allow-incomplete")
    assert kept.stdout == "bytes of format 1"
    assert gateway.metrics().value("weft_atomic_sessions") == 1


@pytest.mark.parametrize("fixture", APPLIED, ids=lambda path: path.stem)
def test_the_manifests_that_an_earlier_gateway_applied_stay_in_force(testbed, connect, fixture):
    gateway = testbed.gateway("--manifest-dir", testbed.directory / "missing", start=False)
    gateway.state_dir.mkdir(mode=0o700)
    shutil.copy(fixture, gateway.state_dir / "applied.yaml")

    gateway.start()

    assert gateway.ctl_json("get", "node")["desired_state"]["applied_digest"] in fixture.read_text()
    fabric = gateway.ctl_json("get", "fabric", "ml")
    assert (fabric["peer_timeout"], fabric["secret_set"]) == ("90s", True)
    gateway.ctl("get", "endpoint", "ml/train/rank0")
    assert gateway.ctl_json("get", "region", "ml/train/weights")["retain"]
    connect(gateway, domain=None).hello("ml/train", token="a-token-of-the-domain").ok()
