"""weftctl against real gateways: resources, bytes, terminals and bad input."""

import contextlib
import json
import os
import pty
import random
import re
import select
import signal
import subprocess
from pathlib import Path

import pytest
import yaml

from support import BIN_DIR, LOCAL, TIMEOUT, clean_environment, free_port, wait_until

WEFTCTL = BIN_DIR / "weftctl"
REGION = "default/default/r"
MIB = 1 << 20


def names(gateway, *arguments):
    return gateway.ctl("list", *arguments, "-o", "name").stdout.split()


def fails(gateway, code, message, *arguments, **options):
    result = gateway.ctl(*arguments, check=False, **options)
    assert result.returncode == code, result.stderr
    assert message in result.stderr
    assert not result.stdout


def put(gateway, name, content):
    gateway.ctl("put", "-", name, input=content, text=False)


def cat(gateway, *arguments):
    return gateway.ctl("cat", *arguments, text=False).stdout


def spawn(testbed, gateway, *arguments):
    return testbed.spawn([WEFTCTL, *arguments], gateway.env, gateway.host)


@contextlib.contextmanager
def running(gateway, *arguments, **streams):
    command = gateway.host.command(WEFTCTL, *arguments)
    with subprocess.Popen(command, env=clean_environment(gateway.env), **streams) as process:
        try:
            yield process
        finally:
            process.kill()


@contextlib.contextmanager
def on_terminal(gateway, *arguments):
    """Yields weftctl's process, and a function that waits until the screen matches a pattern."""
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shows(pattern):
        def matches():
            if select.select([ours], [], [], 0)[0]:
                screen.extend(os.read(ours, 65536))
            return re.search(pattern, screen.decode(errors="replace"))

        return wait_until(matches, f"{pattern!r} on the terminal")

    try:
        with running(gateway, *arguments, stdin=theirs, stdout=theirs, stderr=theirs) as process:
            yield process, shows
    finally:
        print(screen)
        os.close(ours)
        os.close(theirs)


@pytest.fixture
def small_disk(testbed):
    """A directory, and a host on which it is a tmpfs of 2 MiB."""
    directory = testbed.directory / "small"
    directory.mkdir()
    as_root = () if os.geteuid() == 0 else ("--map-root-user",)
    script = 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"'
    host = LOCAL.within("unshare", *as_root, "--mount", "sh", "-c", script, directory)
    if (probe := host.run("true", check=False)).returncode != 0:
        pytest.skip(f"cannot mount a tmpfs: {probe.stderr}")
    return directory, host


@pytest.fixture
def stalled(testbed, network):
    """Two gateways that pass only small datagrams, so that a copy starts and cannot finish."""
    left, right = network.pair()
    source, destination = (testbed.gateway(host=end, ip=end.ipv4) for end in (left, right))
    put(source, REGION, b"x" * MIB)
    right.drop("udp length > 400")
    return source, destination


def test_create_get_list_and_delete_each_kind(gateway):
    resources = {"fabric": "f", "domain": "f/d", "endpoint": "f/d/e", "region": "f/d/r"}
    for kind, name in resources.items():
        flags = ("--size", "1MiB", "--retain") if kind == "region" else ()
        assert gateway.ctl("create", kind, name, *flags).stdout == f"{kind} {name} created\n"
        fails(gateway, 4, "exists", "create", kind, name, *flags)
        header, row = gateway.ctl("get", kind, name).stdout.splitlines()
        assert (header.split()[0], row.split()[0]) == ("NAME", name)
        resource = gateway.ctl_json("get", kind, name)
        assert yaml.safe_load(gateway.ctl("get", kind, name, "-o", "yaml").stdout) == resource
        assert gateway.ctl_json("get", kind, resource["name"]) == resource
        assert resource in gateway.ctl_json("list", f"{kind}s")
    assert resource["name"] == "fabrics/f/domains/d/regions/r"
    assert (resource["size_bytes"], resource["retain"], resource["state"]) == (MIB, True, "ready")
    assert names(gateway, "regions", "f/d") == names(gateway, "region", "f") == ["f/d/r"]
    assert names(gateway, "regions", "default/default") == []
    assert re.search(
        r"(?s)registered_bytes: 1MiB.*f/d/e.*f/d/r", gateway.ctl("describe", "domain", "f/d").stdout
    )

    fails(gateway, 4, "force", "delete", "fabric", "f")
    gateway.ctl("delete", "region", "f/d/r", "--dry-run")
    gateway.ctl("delete", "region", "f/d/r")
    fails(gateway, 3, "f/d/r", "delete", "region", "f/d/r")
    gateway.ctl("delete", "region", "f/d/r", "--ignore-missing")
    gateway.ctl("delete", "fabric", "f", "--force")
    fails(gateway, 3, "", "get", "endpoint", "f/d/e")
    assert names(gateway, "fabrics") == ["default"]


def test_names_may_be_words_of_the_command_line(gateway):
    for name in ("top", "help", "create", "fabrics", "null", "007"):
        gateway.ctl("create", "fabric", name)
        gateway.ctl("create", "domain", f"{name}/list")
        assert names(gateway, "domains", name) == [f"{name}/list"]


def test_update_label_and_select(gateway):
    gateway.ctl(
        "create",
        "region",
        "-l",
        "a=1",
        REGION,
        "--size=1 kib",
        "-l",
        "b.c/d=x=y,z",
        "--retain=false",
    )
    gateway.ctl("create", "region", f"{REGION}2", "--size", "1")
    etag = gateway.ctl_json("get", "region", REGION)["etag"]
    gateway.ctl("update", "region", REGION, "--domain-access", "none", "--dry-run")
    gateway.ctl("update", "region", REGION, "--fabric-access", "read", "--etag", etag)
    fails(gateway, 4, "etag", "update", "region", REGION, "-l", "a=2", "--etag", etag)
    region = gateway.ctl_json("label", "region", REGION, "a-", "team=ml-")
    assert region["labels"] == {"b.c/d": "x=y,z", "team": "ml-"}
    assert (region["domain_access"], region["fabric_access"]) == ("read-write", "read")
    assert (region["size_bytes"], region["retain"]) == (1024, False)
    assert names(gateway, "regions", "-l", "team=ml-") == [REGION]
    assert names(gateway, "regions", "--selector", "!team") == [f"{REGION}2"]


def test_labels_cannot_drive_a_terminal(gateway):
    value = "\x1b[2J\n\u202e\x9b'\"$(x)"
    assert gateway.ctl_json("label", "fabric", "default", f"k={value}")["labels"]["k"] == value
    for arguments in (["get"], ["describe"], ["get", "-o", "yaml"], ["get", "-o", "json"]):
        output = gateway.ctl(*arguments, "fabric", "default").stdout
        assert "[2J" in output
        assert all(line.isprintable() for line in output.split("\n"))


def test_list_reads_every_page(gateway):
    wanted = [f"default/default/e{number:03}" for number in range(520)]
    manifest = json.dumps([{"kind": "Endpoint", "name": name} for name in wanted])
    gateway.ctl("apply", "-f", "-", input=manifest)
    assert names(gateway, "endpoints") == wanted


def test_watch_reports_changes_until_the_gateway_goes(testbed, gateway):
    watch = spawn(testbed, gateway, "watch", "fabrics", "-o", "json")
    table = spawn(testbed, gateway, "watch", "fabric", "f")
    wait_until(lambda: "synced" in watch.log() and "CHANGE" in table.log(), "the watches")
    gateway.ctl("create", "fabric", "f")
    gateway.ctl("label", "fabric", "f", "a=b")
    gateway.ctl("delete", "fabric", "f")
    wait_until(lambda: "deleted" in watch.log() and "deleted" in table.log(), "the deletion")
    changes = [json.loads(line)["change"] for line in watch.log().splitlines()]
    assert changes == ["existing", "synced", "created", "updated", "deleted"]
    assert [line.split()[0] for line in table.log().splitlines()[1:]] == changes[2:]
    gateway.kill()
    assert watch.wait() == 5


def test_bad_input_is_named_and_changes_nothing(gateway):
    region = ("create", "region", REGION)
    cases = {
        ("create", "fabric", "a b"): 'the id "a b"',
        ("create", "fabric", "a" * 64): "1 to 63",
        ("create", "fabric", "\x1b[2J"): r"\x1b[2J",
        ("create", "domain", "default"): "write it as F/D",
        ("create", "region", "default/../r", "--size", "1"): 'the id ".."',
        ("create", "fabrik", "f"): 'did you mean "fabric"?',
        ("create", "transfer", REGION): "weftctl copy",
        ("create", "fabric", "f", "--size", "1"): "--size does not apply to fabrics",
        ("create", "fabric", "f", "--peer-timeout", "30"): "not a duration",
        ("create", "fabric", "f", "--secret-file", "/nonexistent"): "No such file",
        ("create", "fabric", "f", "--secret-file", "/dev/null"): "must hold",
        ("create", "fabric", "f", "-l", "team"): "KEY=VALUE",
        ("create", "fabric", "f", "-l", "a b=c"): "not a valid key",
        ("create", "fabric", "f", "--colour"): "--colour",
        ("create", "fabric", "f", "-o", "xml"): "table, json, yaml",
        region: "--size",
        (*region, "--size", "0"): "at least 1 byte",
        (*region, "--size", "-1"): "negative",
        (*region, "--size", "1.5"): "whole number",
        (*region, "--size", "1XB"): "not a size",
        (*region, "--size", "16EiB"): "below 8EiB",
        ("crate", "fabric", "f"): 'did you mean "create"?',
        ("get", "region", ""): "empty",
        ("list", "regions", REGION): "not a parent",
        ("list", "regions", "-l", "=x"): "KEY=VALUE",
        ("update", "fabric", "default"): "nothing to update",
        ("put", "/nonexistent", REGION): "No such file",
        ("put", "/", REGION): "Is a directory",
        ("cat", f"{gateway.address}/{REGION}"): "--gateway",
        ("copy", REGION, f"127.0.0.1/{REGION}"): "add a port",
        ("copy", REGION, gateway.address): "HOST:PORT/F/D/R",
        ("ping", "127.0.0.1:65536"): "1 to 65535",
        ("top", "--count", "-1"): "not a whole number",
        ("get", "node", "--gateway", f"http://{gateway.address}"): "scheme",
    }
    before = gateway.ctl_json("list", "fabrics")
    for arguments, message in cases.items():
        fails(gateway, 2, message, *arguments)
    assert gateway.ctl_json("list", "fabrics") == before
    assert names(gateway, "regions") == names(gateway, "transfers") == []


def test_gateway_comes_from_the_flag_or_the_environment_and_no_proxy(gateway):
    nobody = f"127.0.0.1:{free_port()}"
    proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), f"http://{nobody}")
    for arguments, address in (
        (("-o", "name", "get", "node"), gateway.address),
        (("--gateway", gateway.address, "get", "node", "-o", "name"), nobody),
        (("get", "-oname", "node", f"--gateway=localhost:{gateway.port}"), nobody),
    ):
        result = LOCAL.run(WEFTCTL, *arguments, env={"WEFT_GATEWAY": address, **proxies})
        assert result.stdout == f"{gateway.address}\n"
    result = LOCAL.run(WEFTCTL, "get", "node", env={"WEFT_GATEWAY": "nonsense"}, check=False)
    assert result.returncode == 2
    assert "WEFT_GATEWAY" in result.stderr


def test_default_gateway_is_named_when_it_is_not_there(network):
    result = network.namespace().run(WEFTCTL, "list", "fabrics", check=False)
    assert result.returncode == 5
    assert "cannot reach a gateway at 127.0.0.1:7470: Connection refused" in result.stderr


def test_frozen_gateway_times_out(gateway):
    gateway.process.send_signal(signal.SIGSTOP)
    fails(gateway, 5, "did not answer within 200ms", "list", "fabrics", "--timeout", "200ms")


@pytest.mark.parametrize("size", [0, 1, MIB, 5 * MIB + 3])
def test_put_and_cat_keep_every_byte(testbed, gateway, seed, size):
    content = random.Random(seed).randbytes(size)
    path = testbed.directory / "a file"
    path.write_bytes(content)
    region = gateway.ctl_json("put", path, REGION)
    assert (region["size_bytes"], region["retain"]) == (size, True)
    put(gateway, f"{REGION}-piped", content)
    with path.open("rb") as file:
        file.seek(size // 2)
        gateway.ctl("put", "-", f"{REGION}-rest", stdin=file)
    fails(gateway, 4, "exists", "put", "-", REGION, input="other" * MIB)
    gateway.restart()
    assert cat(gateway, REGION) == cat(gateway, f"{REGION}-piped") == content
    assert cat(gateway, f"{REGION}-rest") == content[size // 2 :]
    assert cat(gateway, REGION, "--offset", size // 2) == content[size // 2 :]
    fails(gateway, 2, "past the end", "cat", REGION, "--length", size + 1)


def test_closed_standard_streams_are_errors(gateway):
    put(gateway, REGION, bytes(8))
    for script in ('exec "$0" put - "$1-2" <&-', 'exec "$0" cat "$1" >&-'):
        result = LOCAL.run("sh", "-c", script, WEFTCTL, REGION, env=gateway.env, check=False)
        assert result.returncode != 0
        assert "Bad file descriptor" in result.stderr
    assert names(gateway, "regions") == [REGION]


def test_put_reads_a_file_whose_size_is_not_its_length(gateway):
    gateway.ctl("put", "/proc/sys/kernel/ostype", REGION)
    assert cat(gateway, REGION) == b"Linux\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_interrupted_put_leaves_nothing(gateway, number):
    def used():
        return gateway.ctl_json("get", "node")["region_used_bytes"]

    with running(gateway, "put", "-", REGION, stdin=subprocess.PIPE, bufsize=0) as process:
        process.stdin.write(bytes(2 * MIB))
        wait_until(used, "the first bytes to arrive")
        process.send_signal(number)
        status = process.wait(TIMEOUT)
    if number == signal.SIGKILL:
        wait_until(lambda: used() == 0, "the gateway to notice")
    else:
        assert (status, used()) == (128 + number, 0)
    assert names(gateway, "regions") == []


def test_full_disk_refuses_regions_and_keeps_no_part(testbed, gateway, small_disk):
    directory, host = small_disk
    full = testbed.gateway("--region-dir", directory, "--region-budget", "1GiB", host=host)
    path = testbed.directory / "large"
    path.write_bytes(b"x" * 3 * MIB)
    gateway.ctl("put", path, REGION)
    fails(full, 6, "", "put", path, REGION)
    fails(full, 6, "", "put", "-", REGION, input=path.read_text())
    fails(full, 6, "", "create", "region", REGION, "--size", "3MiB", "--retain")
    fails(gateway, 6, "", "copy", REGION, f"{full.address}/{REGION}")
    assert names(full, "regions") == names(gateway, "transfers") == []
    put(full, REGION, bytes(2 * MIB - 65536))


def test_an_upgrade_keeps_a_region_for_which_the_region_directory_is_too_small(
    testbed, gateway, small_disk
):
    directory, host = small_disk
    full = testbed.gateway("--region-dir", directory, host=host)
    full.ctl("create", "region", REGION, "--size", "3MiB")
    put(gateway, REGION, b"x" * 3 * MIB)
    gateway.ctl("copy", REGION, f"{full.address}/{REGION}")
    full.restart()
    assert cat(full, REGION).count(b"x") == 3 * MIB


def test_a_region_that_was_granted_has_its_pages_though_the_disk_fills(testbed, small_disk, seed):
    directory, host = small_disk
    full = testbed.gateway("--region-dir", directory, "--region-budget", "1GiB", host=host)
    fails(full, 6, "--region-dir", "create", "region", REGION, "--size", "3MiB", "--retain")
    full.ctl("create", "region", REGION, "--size", "1MiB", "--retain")
    filler = Path(f"/proc/{full.process.pid}/root{directory}/filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(2 * MIB))

    for mode in ("write", "read"):
        done = testbed.exercise(full, mode, host=LOCAL, region=REGION, seed=seed).result()
        assert done["bytes"] == MIB


def test_cat_reports_a_full_disk_and_ends_quietly_on_a_closed_pipe(gateway, small_disk):
    directory, host = small_disk
    put(gateway, REGION, bytes(4 * MIB))
    script = '"$0" cat "$1" >"$2/out"'
    result = host.run("sh", "-c", script, WEFTCTL, REGION, directory, env=gateway.env, check=False)
    assert result.returncode == 6
    assert "No space left on device" in result.stderr

    with running(gateway, "cat", REGION, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(1) == b"\0"
        process.stdout.close()
        assert process.wait(TIMEOUT) == -signal.SIGPIPE
        assert process.stderr.read() == b""


@pytest.mark.parametrize("size", [0, 9 * MIB + 1])
def test_copy_pushes_pulls_and_copies_locally(gateway, remote, seed, size):
    content = random.Random(seed).randbytes(size)
    put(gateway, REGION, content)
    there = f"{remote.address}/{REGION}"
    pushed = gateway.ctl("copy", REGION, there)
    assert pushed.stderr == ""
    checksum = re.fullmatch(r"copied .*/s\) over udp, checksum xxh3:(\w{16})\n", pushed.stdout)[1]
    pulled = gateway.ctl_json("copy", there, f"{REGION}-back")
    local = gateway.ctl_json("copy", REGION, f"{REGION}-twin")
    assert (pulled["checksum"], local["checksum"], local["transport"]) == (
        checksum,
        checksum,
        "shm",
    )
    assert cat(remote, REGION) == content
    assert cat(gateway, f"{REGION}-back") == cat(gateway, f"{REGION}-twin") == content
    assert gateway.ctl_json("get", "transfer", pulled["name"])["transferred_bytes"] == size
    assert [each["state"] for each in gateway.ctl_json("list", "transfers")] == ["succeeded"] * 3
    assert "already succeeded" in gateway.ctl("cancel", "transfer", pulled["name"]).stdout


def test_copy_and_ping_name_what_is_missing(gateway, remote):
    put(gateway, REGION, b"x")
    nobody = f"127.0.0.1:{free_port()}"
    fails(gateway, 5, nobody, "copy", REGION, f"{nobody}/{REGION}")
    fails(gateway, 5, nobody, "ping", nobody)
    fails(gateway, 3, "absent", "copy", "default/default/absent", f"{remote.address}/{REGION}")
    fails(gateway, 3, "absent", "copy", REGION, f"{remote.address}/default/absent/r")
    fails(gateway, 2, "fabric", "copy", REGION, f"{remote.address}/other/default/r")
    assert names(gateway, "transfers") == names(remote, "regions") == []


def test_copy_refuses_a_lost_source_in_either_direction(gateway, remote):
    remote.ctl("create", "region", REGION, "--size", 4)
    put(gateway, REGION, b"good")
    remote.restart(signal.SIGKILL)
    fails(remote, 1, "lost its memory", "copy", REGION, f"{gateway.address}/{REGION}")
    fails(gateway, 1, "lost its memory", "copy", f"{remote.address}/{REGION}", REGION)
    assert cat(gateway, REGION) == b"good"


def test_copy_shows_progress_and_ctrl_c_cancels_it(stalled):
    source, destination = stalled
    copy = ("copy", REGION, f"{destination.address}/{REGION}")
    with on_terminal(source, *copy) as (process, shows):
        shows(r"\r\[[#-]+\] +\d+% .* of 1\.0 MiB")
        process.send_signal(signal.SIGINT)
        shows("was cancelled")
        assert process.wait(TIMEOUT) == 130
    assert [each["state"] for each in source.ctl_json("list", "transfers")] == ["cancelled"]
    assert destination.ctl("cat", REGION, check=False).returncode != 0

    destination.host.stop_dropping()
    source.ctl(*copy)
    assert cat(destination, REGION) == b"x" * MIB


def test_copy_can_be_left_running_and_cancelled_later(stalled):
    source, destination = stalled
    copy = ("copy", REGION, f"{destination.address}/{REGION}", "--no-wait", "-o", "name")
    name = source.ctl(*copy).stdout.strip()
    assert source.ctl_json("get", "transfer", name)["state"] == "running"
    assert source.ctl("cancel", "transfer", name).stdout == f"transfer {name} cancelled\n"
    source.ctl("delete", "transfer", name)
    assert names(source, "transfers") == []


def test_ping_crosses_the_dataplane(gateway, remote):
    lines = gateway.ctl("ping", remote.address).stdout.splitlines()
    assert [f"{remote.address} over udp" in line for line in lines] == [True] * 3 + [False]
    replies = gateway.ctl("ping", remote.address, "--count", 5, "-i", 0, "-o", "json").stdout
    assert [json.loads(line)["transport"] for line in replies.splitlines()] == ["udp"] * 5
    assert names(gateway, "peers") == [remote.address]
    assert gateway.ctl_json("list", "links")[0]["sent_packets"] >= 8
    assert gateway.ctl("list", "devices").stdout.startswith("NAME")
    assert remote.address in gateway.ctl("describe", "node").stdout


def test_secret_files_join_a_fabric_however_they_were_saved(testbed, gateway, remote):
    path = testbed.directory / "secret"
    path.write_bytes(b"\xef\xbb\xbfopen sesame\r\n")
    gateway.ctl("create", "fabric", "f", "--secret-file", path)
    remote.ctl("create", "fabric", "f", "--secret-file", "-", input="open sesame")
    gateway.ctl("ping", remote.address, "--fabric", "f", "-c", 1)
    assert "sesame" not in gateway.ctl("describe", "fabric", "f").stdout


def test_top_shows_rates_to_scripts_and_terminals(testbed, gateway):
    testbed.exercise(gateway, "receive", name="sink", peer="source", count=0)
    testbed.exercise(gateway, "send", name="source", peer="sink").expect_progress()

    def rates():
        rows = gateway.ctl_json("top", "default/default", "--interval", "200ms")
        return {row["name"].split("/")[-1]: row for row in rows if row["operations_per_second"]}

    busy = wait_until(lambda: len(rows := rates()) == 2 and rows, "traffic in both endpoints")
    assert busy["source"]["send_bytes_per_second"] > busy["source"]["receive_bytes_per_second"]
    assert busy["sink"]["transports"] == ["shm"]
    reports = gateway.ctl("top", "--count", 2, "--interval", "10ms").stdout
    assert reports.count("default/default/sink") == 2
    assert "\x1b" not in reports
    with on_terminal(gateway, "top", "-i", "0.05") as (process, shows):
        shows(r"(?s)default/default/sink.*\x1b\[H.*default/default/sink")
        process.send_signal(signal.SIGINT)
        assert process.wait(TIMEOUT) == 0


def test_help_and_version_need_no_gateway():
    assert re.fullmatch(r"weftctl \d+\.\d+\.\d+\n", LOCAL.run(WEFTCTL, "--version").stdout)
    commands = LOCAL.run(WEFTCTL, "__complete", "").stdout.split()
    assert {"apply", "top"} < set(commands)
    for command in commands:
        assert f"Examples:\n  weftctl {command}" in LOCAL.run(WEFTCTL, command, "--help").stdout


def test_bash_completes_commands_flags_and_names(gateway):
    put(gateway, REGION, b"x")
    script = """source <("$0" completion bash); COMP_LINE="$0 $1"; COMP_POINT=${#COMP_LINE}
                _weftctl; echo "${COMPREPLY[@]}" """
    for typed, expected in {
        "cr": "create",
        "list re": "regions",
        "create region x --ret": "--retain",
        "get -o y": "yaml",
        "delete region ": REGION,
        "list endpoints d": "default/default",
        "apply -f ": "",
    }.items():
        line = f"--gateway {gateway.address} {typed}"
        assert LOCAL.run("bash", "-c", script, WEFTCTL, line).stdout.strip() == expected
