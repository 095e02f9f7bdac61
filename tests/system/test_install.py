"""cmake --install, and a client that is built against nothing but what it installs."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from support import BUILD_DIR, LOCAL, ROOT, free_port, wait_until

# These run CMake in the build directory, so they take turns in one worker.
pytestmark = pytest.mark.xdist_group("build_directory")

BUILD_TIMEOUT = 300
CONSUMER = """\
cmake_minimum_required(VERSION 3.16)
project(Consumer LANGUAGES CXX)
find_package(Weft ${WANTED} REQUIRED)
add_executable(ping_pong ping_pong.cc)
target_link_libraries(ping_pong PRIVATE Weft::weft)
"""


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it was installed, so that nothing in it can depend on where that was."""
    first = tmp_path_factory.mktemp("install") / "first"
    LOCAL.run("cmake", "--install", BUILD_DIR, "--prefix", first)
    return first.rename(first.with_name("moved"))


@pytest.fixture
def libdir(prefix):
    return next(prefix.rglob("libweft.so")).parent


@pytest.fixture
def installed_gateway(testbed, prefix):
    """The variables that lead to it."""
    state, address = testbed.directory / "state", f"127.0.0.1:{free_port()}"
    flags = ("--state-dir", state, "--listen", address, "--metrics-listen", "127.0.0.1:0")
    weftd = testbed.spawn([prefix / "bin/weftd", "--dev", *flags])
    wait_until(lambda: "info ready" in weftd.log(), "the installed gateway")
    LOCAL.run(prefix / "bin/weftctl", "--gateway", address, "get", "domain", "default/default")
    return {"WEFT_SOCKET": str(state / "weft.sock")}


def test_the_tree_stands_alone(prefix, libdir):
    assert sorted(path.name for path in prefix.iterdir()) == ["bin", "include", "lib"]
    assert "soname: [libweft.so.0]" in LOCAL.run("readelf", "-d", libdir / "libweft.so").stdout
    for path in filter(Path.is_file, prefix.rglob("*")):
        is_elf = path.read_bytes().startswith(b"\x7fELF")
        text = LOCAL.run("readelf", "-d", path).stdout if is_elf else path.read_text()
        assert str(ROOT) not in text, path
    protos = sorted(prefix.glob("include/weft/v1/*.proto"))
    assert len(protos) == len(list(ROOT.glob("api/proto/weft/v1/*.proto")))
    LOCAL.run("protoc", "-I", prefix / "include", "-o", "/dev/null", *protos)


def test_clients_of_cmake_and_pkg_config_talk(testbed, prefix, libdir, installed_gateway):
    source = testbed.directory / "consumer"
    source.mkdir()
    shutil.copy(ROOT / "docs/examples/ping_pong.cc", source)
    (source / "CMakeLists.txt").write_text(CONSUMER)
    configure = ("cmake", "-S", source, "-B", source / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    too_new = LOCAL.run(*configure, "-DWANTED=1.0", check=False, timeout=BUILD_TIMEOUT)
    assert 'requested version "1.0"' in " ".join(too_new.stderr.split())
    LOCAL.run(*configure, "-DWANTED=0.1", timeout=BUILD_TIMEOUT)
    LOCAL.run("cmake", "--build", source / "build", timeout=BUILD_TIMEOUT)

    search = {"PKG_CONFIG_LIBDIR": str(libdir / "pkgconfig")}
    flags = shlex.split(LOCAL.run("pkg-config", "--cflags", "--libs", "weft", env=search).stdout)
    compiler = ("g++", "-std=c++20", "ping_pong.cc", "-o", "plain")
    LOCAL.run(*compiler, *flags, cwd=source, timeout=BUILD_TIMEOUT)

    assert str(libdir) in LOCAL.run("ldd", source / "build/ping_pong").stdout
    pong = testbed.spawn([source / "build/ping_pong", "pong"], installed_gateway)
    env = {**installed_gateway, "LD_LIBRARY_PATH": str(libdir)}
    # The ping fails until the pong has its endpoint.
    ping = wait_until(lambda: LOCAL.run(source / "plain", env=env, check=False).stdout, "a game")
    assert "the ball was hit 2000 times" in ping
    assert pong.wait() == 0


def test_under_usr_the_provider_is_where_libfabric_looks(prefix, installed_gateway, tool):
    described = LOCAL.run(tool("fi_info"), "--env", env=installed_gateway, errors="replace").stdout
    default = re.search(r"FI_PROVIDER_PATH.*\n.*\(default: /usr/(.*)\)", described)[1]
    env = {**installed_gateway, "FI_PROVIDER_PATH": str(prefix / default)}
    assert "provider: weft" in LOCAL.run(tool("fi_info"), "-p", "weft", env=env).stdout
