"""The wheel and the documented programs, away from the checkout."""

import re
import shutil
import signal
import sys
import zipfile

import numpy as np
import pytest

from support import BUILD_DIR, LOCAL, ROOT, wait_until

# These run CMake in the build directory, so they take turns in one worker.
pytestmark = pytest.mark.xdist_group("build_directory")

# Enough to compile, should the build directory be out of date.
BUILD_TIMEOUT = 900


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    output = tmp_path_factory.mktemp("dist")
    LOCAL.run(
        *(sys.executable, "-m", "build", "--wheel", "--no-isolation"),
        *("--outdir", output, ROOT / "api/python"),
        env={"WEFT_BUILD_DIR": str(BUILD_DIR.resolve())},
        cwd=output,
        timeout=BUILD_TIMEOUT,
    )
    (wheel,) = output.iterdir()
    return wheel


def install(requirement, directory, *flags):
    """Returns the command for the new environment's Python."""
    LOCAL.run(sys.executable, "-m", "venv", "--without-pip", *flags, directory)
    python = directory / "bin/python"
    LOCAL.run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", requirement)
    return python, "-I"


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """Debian's packages must satisfy the extras, since pip has no index."""
    directory = tmp_path_factory.mktemp("venv")
    return install(f"{wheel}[numpy,provisioning]", directory, "--system-site-packages")


def test_the_wheel_runs_alone_in_a_clean_environment(wheel, gateway, tmp_path):
    names = zipfile.ZipFile(wheel).namelist()
    assert {"weft/py.typed", "weft/_native.pyi", "weft/v1/gateway_pb2.pyi"} <= set(names)
    python = install(wheel, tmp_path / "venv")
    program = """if True:
        import weft
        with weft.attach() as domain:
            region = domain.create_region(5)
            domain.create_endpoint().write(region, b"wheel")
            print(bytes(region).decode())
        print(*{line.split()[-1] for line in open("/proc/self/maps") if "libweft" in line})
    """
    word, library = LOCAL.run(*python, "-c", program, env=gateway.env, cwd=tmp_path).stdout.split()
    assert word == "wheel"
    assert library.startswith(str(tmp_path / "venv"))
    missing = LOCAL.run(*python, "-c", "import weft.provisioning", check=False)
    assert "install weft[provisioning]" in missing.stderr


def test_the_example_pulls_slices_from_another_gateway(
    python, testbed, gateway, remote, tmp_path, seed
):
    random = np.random.default_rng(seed)
    model = {
        "embedding": random.random((4000, 256)).astype("f2"),
        "layer.weight": np.asfortranarray(random.random((300, 7, 5))),
        "layer.bias": random.integers(-99, 99, 301, "i1"),
        "step": np.array(12),
        "unwanted": random.random(1 << 19),
    }
    np.savez(tmp_path / "model.npz", **model)
    example = *python, shutil.copy(ROOT / "docs/examples/weights.py", tmp_path)
    # A shell starts its background jobs with SIGINT ignored.
    publish = "env", "--default-signal=INT", *example, "publish", "model", tmp_path / "model.npz"
    publisher = testbed.spawn(publish, remote.env)
    wait_until(lambda: publisher.log() or not publisher.running, "the publisher")
    assert publisher.log().startswith("Serving default/default/model")

    pull = *example, "pull", f"{remote.address}/default/default/model", tmp_path / "part.npz"
    rows = "embedding:1000:3000,64:128", "layer.weight:-10:", "layer.bias", "step"
    LOCAL.run(*pull, *rows, env=gateway.env)
    expected = {
        "embedding": model["embedding"][1000:3000, 64:128],
        "layer.weight": model["layer.weight"][-10:],
        "layer.bias": model["layer.bias"],
        "step": model["step"],
    }
    with np.load(tmp_path / "part.npz") as part:
        np.testing.assert_equal(dict(part), expected)
    moved = gateway.metrics().total("weft_domain_bytes_total", op="read", transport="udp")
    assert 0 < moved - sum(array.nbytes for array in expected.values()) < 1024

    assert "no array head" in LOCAL.run(*pull, "head", env=gateway.env, check=False).stderr
    publisher.send_signal(signal.SIGINT)
    assert publisher.wait() == 0


def test_the_programs_in_the_docs_run(python, gateway, tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    assert len(blocks) >= 4
    LOCAL.run(*python, "-c", "\n".join(blocks), env=gateway.env, cwd=tmp_path)
