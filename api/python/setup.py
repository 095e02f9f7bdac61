"""Has CMake build the package, with libweft in it, and setuptools make the wheel."""

import os
import re
import subprocess
import sys
import tempfile
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent.parent.parent


def _version() -> str:
    project = ROOT / "CMakeLists.txt"
    found = project.exists() and re.search(r"project\(Weft VERSION (\S+)", project.read_text())
    if not found:
        sys.exit("The wheel builds only in a checkout of Weft: python3 -m build --wheel api/python")
    return found[1]


def _cmake(*arguments: object) -> None:
    subprocess.run(["cmake", *map(str, arguments)], check=True)


class BuildWithCMake(build_ext):
    """Uses the build directory in $WEFT_BUILD_DIR, or else compiles afresh."""

    def run(self) -> None:
        build = ROOT / os.environ.get("WEFT_BUILD_DIR", Path(self.build_temp).resolve())
        if not (build / "CMakeCache.txt").exists():
            _cmake(
                *("-S", ROOT, "-B", build, f"-DPython3_EXECUTABLE={sys.executable}"),
                *("-DWEFT_DATAPLANE_ONLY=ON", "-DWEFT_BUILD_PYTHON=ON", "-DWEFT_BUILD_TESTS=OFF"),
            )
        jobs = len(os.sched_getaffinity(0))
        _cmake("--build", build, "--parallel", jobs, "--target", "weft-python")
        _cmake("--install", build, "--component", "python", "--strip", "--prefix", self.build_lib)
        if not Path(self.build_lib, "weft", f"_native{EXTENSION_SUFFIXES[0]}").exists():
            sys.exit(f"{build} is set up for another version of Python: unset WEFT_BUILD_DIR")


# So that setuptools leaves nothing among the sources.
with tempfile.TemporaryDirectory(prefix="weft-wheel-") as scratch:
    setup(
        version=_version(),
        packages=[],
        ext_modules=[Extension("weft._native", sources=[])],
        cmdclass={"build_ext": BuildWithCMake},
        options={"build": {"build_base": scratch}, "egg_info": {"egg_base": scratch}},
    )
