"""A QEMU guest with the kernel's real verbs stack, on Soft-RoCE.

result = run_in_guest("ibv_devinfo", ["ibv_devinfo"], root=False, memlock=64 << 10)

The guest has loopback, and DEVICE on a dummy interface at ADDRESS: nothing leads out of it. It is
emulated, so it needs no privileges, and suits payloads of a few MB.
"""

import fcntl
import re
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .process import CACHE_DIR, LOCAL, find_tool

DEVICE = "rxe0"
ADDRESS = "192.0.2.1"
GID_INDEX = 1  # That of ADDRESS.

_CACHE = CACHE_DIR / "guest"
_MODULES = ("crc32_generic", "dummy", "rdma_rxe")
_TOOLS = ("apt-get", "busybox", "cpio", "depmod", "prlimit", "qemu-system-x86_64", "rdma")
# libibverbs loads these by name, so ldd does not list them.
_PROVIDER_LIST = Path("/etc/libibverbs.d/rxe.driver")
_PROVIDERS = Path("/usr/lib/x86_64-linux-gnu/libibverbs")
_INIT = Path(__file__).with_name("guest_init.sh")
_DOWNLOAD_TIMEOUT = 600


@dataclass(frozen=True)
class GuestResult:
    status: int
    output: str  # Standard output and error together.


class GuestError(RuntimeError):
    """The script never finished: the guest failed to start, crashed or ran out of time."""


def guest_unavailable() -> str | None:
    """Why no guest can run here, if so."""
    missing = [tool for tool in _TOOLS if not find_tool(tool)]
    if not _PROVIDER_LIST.exists() or not _PROVIDERS.exists():
        missing.append("ibverbs-providers for x86-64")
    return f"missing {', '.join(missing)}: run ./dev test rdma" if missing else None


def run_in_guest(
    script: str,
    programs: Sequence[Path | str] = (),
    *,
    root: bool = True,
    memlock: int | None = None,
    timeout: float = 300,
    memory_mib: int = 1024,
) -> GuestResult:
    """Boots a guest, and runs `script` in its /tmp with busybox's sh.

    `programs`, given by path or by name, are on the PATH there. `memlock` is in bytes and by
    default unlimited; root is exempt from it. `timeout` is in seconds, and includes the boot.
    """
    kernel = debian_kernel(_MODULES)
    with tempfile.TemporaryDirectory(prefix="weft-guest-") as name:
        work = Path(name)
        tree = work / "tree"
        _lay_out(tree, kernel, programs)
        (tree / "script").write_text(script)
        limit = "unlimited" if memlock is None else memlock
        (tree / "settings").write_text(
            f"device={DEVICE} address={ADDRESS} memlock={limit} user={'root' if root else 'tester'}"
        )
        pack_initramfs(tree, work / "initramfs")
        return _boot(kernel / "vmlinuz", work, timeout, memory_mib)


def debian_kernel(modules: Sequence[str]) -> Path:
    """A cached directory with Debian's current kernel, and `modules` named in loading order."""
    depends = LOCAL.run("apt-cache", "depends", "linux-image-amd64", env={"LC_ALL": "C"}).stdout
    match = re.search(r"Depends: linux-image-(\S+)", depends)
    if not match:
        raise GuestError("apt knows no linux-image-amd64: run apt-get update")
    kernel = _CACHE / "-".join((match[1], *modules))
    _CACHE.mkdir(parents=True, exist_ok=True)
    with (_CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not kernel.exists():
            with tempfile.TemporaryDirectory(dir=_CACHE) as work:
                _fetch_kernel(match[1], modules, Path(work)).rename(kernel)
    return kernel


def _fetch_kernel(version: str, modules: Sequence[str], work: Path) -> Path:
    # Not LOCAL.run, which would hide a proxy from apt.
    download = ["apt-get", "-qq", "download", f"linux-image-{version}"]
    subprocess.run(download, cwd=work, check=True, timeout=_DOWNLOAD_TIMEOUT)
    unpacked, kept = work / "unpacked", work / "kept"
    LOCAL.run("dpkg-deb", "-x", next(work.glob("*.deb")), unpacked, timeout=_DOWNLOAD_TIMEOUT)
    LOCAL.run("depmod", "-b", unpacked, version, timeout=_DOWNLOAD_TIMEOUT)
    plan = LOCAL.run(
        *("modprobe", "--config", "/dev/null", "--dirname", unpacked, "--set-version", version),
        *("--show-depends", "--all", *modules),
    ).stdout
    (kept / "modules").mkdir(parents=True)
    for position, module in enumerate(dict.fromkeys(re.findall(r"^insmod (\S+)", plan, re.M))):
        shutil.copy(module, kept / "modules" / f"{position:02}-{Path(module).name}")
    shutil.copy(unpacked / f"boot/vmlinuz-{version}", kept / "vmlinuz")
    return kept


def _lay_out(tree: Path, kernel: Path, programs: Sequence[Path | str]) -> None:
    for directory in ("bin", "dev", "etc", "lib", "lib64", "proc", "run", "sys", "tmp"):
        (tree / directory).mkdir(parents=True)
    shutil.copytree(kernel / "modules", tree / "modules")
    shutil.copy(_INIT, tree / "init")
    (tree / "etc/passwd").write_text("root:x:0:0::/tmp:/bin/sh\ntester:x:1000:1000::/tmp:/bin/sh\n")
    (tree / "etc/group").write_text("root:x:0:\ntester:x:1000:\n")
    (tree / "etc/hosts").write_text("127.0.0.1 localhost\n")
    (tree / "etc/libibverbs.d").mkdir()
    shutil.copy(_PROVIDER_LIST, tree / "etc/libibverbs.d")
    install_program(next(_PROVIDERS.glob("librxe-rdmav*.so")), tree, "lib")
    for program in ("busybox", "prlimit", "rdma", *programs):
        path = program if isinstance(program, Path) else find_tool(program)
        if path is None:
            raise GuestError(f"{program} is not installed")
        install_program(Path(path), tree, "bin")


def install_program(file: Path, tree: Path, directory: str) -> None:
    """Copies a file, and puts its libraries where the loader looks by default."""
    shutil.copy(file, tree / directory)
    listing = LOCAL.run("ldd", file, check=False).stdout  # Fails for scripts and static programs.
    if "not found" in listing:
        raise GuestError(f"{file} lacks a library:\n{listing}")
    for library in map(Path, re.findall(r"(/.*) \(0x", listing)):
        copy = tree / ("lib64" if library.name.startswith("ld-linux") else "lib") / library.name
        if not copy.exists():
            shutil.copy(library, copy)


def pack_initramfs(tree: Path, archive: Path) -> None:
    paths = [tree, *sorted(tree.rglob("*"))]
    for path in paths:
        path.chmod(0o755)  # Whatever the umask, the guest's user must be able to run these.
    LOCAL.run(
        *("cpio", "--create", "--format=newc", "--owner=0:0", "--null", "--file", archive),
        input="".join(f"{path.relative_to(tree)}\0" for path in paths),
        cwd=tree,
    )


def _boot(kernel: Path, work: Path, timeout: float, memory_mib: int) -> GuestResult:
    # A serial port each, so that neither the kernel nor the script can be taken for the other.
    ports = ("console", "output", "status")
    try:
        LOCAL.run(
            *("qemu-system-x86_64", "-accel", "tcg", "-m", memory_mib, "-smp", 2),
            *("-nodefaults", "-display", "none", "-nic", "none", "-no-reboot"),
            *("-kernel", kernel, "-initrd", "initramfs", "-append", "console=ttyS0 quiet panic=-1"),
            *(word for port in ports for word in ("-serial", f"file:{port}")),
            cwd=work,
            timeout=timeout,
        )
        failure = "stopped before the script ended"
    except subprocess.TimeoutExpired:
        failure = f"was still running after {timeout} s"
    console, output, status = (
        (work / port).read_text(errors="replace") if (work / port).exists() else ""
        for port in ports
    )
    if not status.strip():
        raise GuestError(f"the guest {failure}.\nOutput:\n{output}\nConsole:\n{console}")
    return GuestResult(int(status), output)
