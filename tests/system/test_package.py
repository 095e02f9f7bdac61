"""The Debian package. It is never installed: it is unpacked, and its scripts and its gateway run in
a sandbox whose /etc, /run and /var are directories of the test."""

import json
import os
import re
import shlex
import signal
import socket
from pathlib import Path

import pytest

from support import BUILD_DIR, LOCAL, TIMEOUT, wait_until

# These run CMake in the build directory, so they take turns in one worker.
pytestmark = pytest.mark.xdist_group("build_directory")

UNIT = "usr/lib/systemd/system/weftd.service"
SERVICE_TOOLS = ("systemctl", "deb-systemd-helper", "deb-systemd-invoke")


@pytest.fixture(scope="module")
def deb(tmp_path_factory):
    directory = tmp_path_factory.mktemp("package")
    config = BUILD_DIR / "CPackConfig.cmake"
    LOCAL.run("cpack", "--config", config, "-B", directory, timeout=300, umask=0o077)
    (path,) = directory.glob("weft_*.deb")
    return path


@pytest.fixture
def root(testbed, deb):
    """The package's files, with its control files in DEBIAN."""
    LOCAL.run("dpkg-deb", "--raw-extract", deb, testbed.directory / "root")
    return testbed.directory / "root"


def unit_settings(root):
    lines = (root / UNIT).read_text().splitlines()
    return dict(line.split("=", 1) for line in lines if re.match(r"\w+=", line))


class Machine:
    """A sandbox with its own network, where all but `root` is read-only. The package's /usr is at
    /usr/local, and the commands that would reach systemd only note their arguments."""

    def __init__(self, root, namespace, bwrap):
        self.root = root
        binds = ["--ro-bind", root / "usr", "/usr/local"]
        for directory in ("etc", "run", "var", "dev/shm"):
            (root / directory).mkdir(parents=True, exist_ok=True)
            binds += ["--bind", root / directory, f"/{directory}"]
        for directory in ("run/systemd/system", "var/lib", "usr/sbin"):
            (root / directory).mkdir(parents=True)
        for name in SERVICE_TOOLS:
            mock = root / "usr/sbin" / name
            mock.write_text(f'#!/bin/sh\necho {name} "$@" >>/run/calls\n')
            mock.chmod(0o755)
        self.host = namespace.within(
            *(bwrap, "--ro-bind", "/", "/", "--dev", "/dev", *binds, "--chdir", "/"),
            *("env", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"),
        )

    def run_script(self, name, *arguments):
        """Returns what it asked of systemd."""
        (self.root / "run/calls").write_text("")
        self.host.run(self.root / "DEBIAN" / name, *arguments)
        return (self.root / "run/calls").read_text()

    def as_user(self, user):
        return self.host.within("setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups")

    def start_unit(self, testbed):
        """Does for the unit what systemd would, short of confining it."""
        unit = unit_settings(self.root)
        for parent, kind in (("/var/lib", "State"), ("/run", "Runtime")):
            path, mode = f"{parent}/{unit[kind + 'Directory']}", unit[kind + "DirectoryMode"]
            self.host.run("install", "-d", "-o", unit["User"], "-m", mode, path)
        program, *arguments = shlex.split(unit["ExecStart"])
        notify = self.root / "run/notify"
        notify.unlink(missing_ok=True)
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.bind(str(notify))
            manager.settimeout(TIMEOUT)
            notify.chmod(0o666)
            command = [program.replace("/usr/", "/usr/local/"), *arguments]
            env = {"NOTIFY_SOCKET": "/run/notify"}
            weftd = testbed.spawn(command, env, self.as_user(unit["User"]))
            assert manager.recv(64) == b"READY=1"
        return weftd

    def ctl(self, *arguments, **options):
        env = {"WEFT_CONFIG": "/etc/weft/pki/contexts.yaml"}
        command = ("weftctl", "--gateway", "127.0.0.1:7470", *arguments)
        return self.host.run(*command, env=env, **options)


@pytest.fixture
def machine(root, network, tool):
    if os.geteuid() != 0:
        pytest.skip("making the package's user needs root")
    tool("systemd-sysusers")
    return Machine(root, network.namespace(), tool("bwrap"))


def stop(weftd):
    """As systemd does. The sandbox's own process ends once the gateway has."""
    (child,) = Path(f"/proc/{weftd.pid}/task/{weftd.pid}/children").read_text().split()
    os.kill(int(child), signal.SIGTERM)
    assert weftd.wait() == 0


def test_contents(deb, root):
    listing = LOCAL.run("dpkg-deb", "--contents", deb).stdout.splitlines()
    for line in listing:
        assert re.match(r"([d-]rwxr-xr-x|-rw-r--r--|lrwxrwxrwx) root/root", line), line
    for pattern in (
        "usr/bin/weftd",
        "usr/lib/**/libweft.so.0",
        "usr/lib/*/libfabric/libweft-fi.so",
        "usr/lib/**/cmake/Weft/WeftConfigVersion.cmake",
        "usr/lib/**/pkgconfig/weft.pc",
        "usr/include/weft/weft.h",
        "usr/include/weft/v1/gateway.proto",
    ):
        assert list(root.glob(pattern)), pattern
    for shell, path in (
        ("bash", "bash-completion/completions/weftctl"),
        ("zsh", "zsh/vendor-completions/_weftctl"),
    ):
        script = LOCAL.run(root / "usr/bin/weftctl", "completion", shell).stdout
        assert (root / "usr/share" / path).read_text() == script
    settings = [path for path in root.glob("etc/**/*") if path.is_file()]
    conffiles = (root / "DEBIAN/conffiles").read_text().split()
    assert sorted(conffiles) == sorted(f"/{path.relative_to(root)}" for path in settings)
    for path in (*settings, root / UNIT):
        for page in re.findall(r"usr/share/doc/\S+\.md", path.read_text()):
            assert (root / page).is_file()


def test_it_depends_on_every_library_that_it_loads(deb, root):
    field = LOCAL.run("dpkg-deb", "--field", deb, "Depends").stdout
    depends = {entry.split()[0] for entry in field.split(",")}
    needed = set()
    for path in (*root.glob("usr/bin/*"), *root.glob("usr/lib/**/*.so")):
        needed.update(
            re.findall(r"Shared library: \[(.*)\]", LOCAL.run("readelf", "-d", path).stdout)
        )
    assert any(name.startswith("libgrpc") for name in needed)
    # Some are named by a virtual package, which stands for one version of their interface.
    table = LOCAL.run("dpkg-query", "--show", "--showformat=${Package} ${Provides}\n").stdout
    rows = [line.replace(",", " ").split() for line in table.splitlines()]
    packages = [row[0] for row in rows if depends.intersection(row)]
    files = LOCAL.run("dpkg-query", "--listfiles", *packages).stdout.splitlines()
    assert needed - {Path(file).name for file in files} <= {"libweft.so.0"}


def test_systemd_accepts_the_unit_and_finds_it_confined(root, tool):
    unit = unit_settings(root)
    assert (unit["RuntimeDirectoryPreserve"], unit["LimitMEMLOCK"]) == ("yes", "infinity")
    copy = root / "weftd.service"
    copy.write_text((root / UNIT).read_text().replace("ExecStart=", f"ExecStart={root}"))
    analyze = tool("systemd-analyze")
    # It only warns of a key or a value that it does not know.
    assert "weftd" not in LOCAL.run(analyze, "verify", copy).stderr
    LOCAL.run(analyze, "security", "--offline=true", "--threshold=20", copy)


def test_install_upgrade_and_purge(testbed, machine):
    root = machine.root
    calls = machine.run_script("postinst", "configure", "")
    assert "deb-systemd-helper enable weftd.service" in calls
    weftd = machine.start_unit(testbed)
    assert (root / "run/weft/weft.sock").is_socket()
    assert (
        "error" not in json.loads(machine.ctl("get", "node", "-o", "json").stdout)["desired_state"]
    )

    # Only loopback is served, and only root is let in.
    sockets = machine.host.run("ss", "--listening", "--tcp", "--udp", "--numeric", "--no-header")
    addresses = {line.split()[4] for line in sockets.stdout.splitlines()}
    assert addresses == {"127.0.0.1:7470", "127.0.0.1:9470"}
    assert machine.ctl("--context", "none", "list", "fabrics", check=False).returncode == 5
    for user, key in ((12345, "gateway/tls.key"), ("weft", "admin.key"), ("weft", "ca.key")):
        refusal = machine.as_user(user).run("cat", f"/etc/weft/pki/{key}", check=False)
        assert "Permission denied" in refusal.stderr

    manifest = "[{kind: Fabric, name: ml}, {kind: Domain, name: ml/train}]"
    (root / "etc/weft/manifests/resources.yaml").write_text(manifest)
    wait_until(lambda: "ml/train" in machine.ctl("list", "domains").stdout, "the manifest")
    machine.ctl("put", "-", "ml/train/weights", input="kept")
    certificate = (root / "etc/weft/pki/ca.crt").read_text()

    assert machine.run_script("prerm", "upgrade", "0.2.0") == ""
    assert machine.run_script("postrm", "upgrade", "0.2.0") == ""
    calls = machine.run_script("postinst", "configure", "0.1.0")
    assert calls.endswith("daemon-reload\ndeb-systemd-invoke restart weftd.service\n")
    stop(weftd)
    weftd = machine.start_unit(testbed)
    assert machine.ctl("cat", "ml/train/weights").stdout == "kept"
    assert (root / "etc/weft/pki/ca.crt").read_text() == certificate

    assert machine.run_script("prerm", "remove") == "deb-systemd-invoke stop weftd.service\n"
    stop(weftd)
    state = [root / path for path in ("var/lib/weft", "dev/shm/weft", "etc/weft/pki")]
    machine.run_script("postrm", "remove")
    assert all(path.exists() for path in state)
    machine.run_script("postrm", "purge")
    assert not any(path.exists() for path in state)
