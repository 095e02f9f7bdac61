"""Runs every linter on the given files, or on all, and fails if any of them has a complaint."""

import re
import subprocess
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from includes import check_includes
from tidy import run_clang_tidy

ROOT = Path(__file__).resolve().parents[1]

_PACKAGE = "api/python/weft/"
_BUF_MODULES = ("api/proto", "service/kubelet/proto")


def _project_files() -> list[str]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    listing = subprocess.check_output(command, cwd=ROOT, text=True)
    return sorted({name for name in listing.split("\0") if (ROOT / name).is_file()})


def _cpp(files: Sequence[str]) -> list[str]:
    return [name for name in files if name.endswith((".cc", ".h"))]


def _tool(*command: str) -> Callable[[Sequence[str]], bool]:
    return lambda files: subprocess.run([*command, *files], cwd=ROOT).returncode == 0


def _is_shell_script(name: str) -> bool:
    with (ROOT / name).open("rb") as file:
        return name.endswith(".sh") or re.match(rb"#!.*sh\b", file.readline(80)) is not None


def main() -> None:
    chosen = [str(Path(name).resolve().relative_to(ROOT)) for name in sys.argv[1:]]
    files = chosen or _project_files()
    cpp = _cpp(files)
    python = [name for name in files if name.endswith((".py", ".pyi"))]
    typed = [name for name in python if not name.startswith(("tests/system/", _PACKAGE))]
    # As the build assembles it, with the generated stubs.
    if any(name.startswith(_PACKAGE) for name in python):
        typed.append("build/python/weft")
    dashboards = ["check"] if any(name.startswith("dashboards/") for name in files) else []
    protos = [top for top in _BUF_MODULES if any(name.startswith(top) for name in files)]
    checks = [
        ("clang-format", _tool("clang-format", "--dry-run", "--Werror"), cpp),
        ("includes", lambda _: check_includes(ROOT, _cpp(_project_files())), cpp),
        ("ruff check", _tool("ruff", "check", "--quiet"), python),
        ("ruff format", _tool("ruff", "format", "--quiet", "--diff"), python),
        ("mypy", _tool(sys.executable, "-m", "mypy", "--no-error-summary"), typed),
        ("shellcheck", _tool("shellcheck", "-x"), list(filter(_is_shell_script, files))),
        ("dashboards", _tool("npm", "--prefix=dashboards/generator", "run", "-s"), dashboards),
        ("buf lint", lambda tops: all(_tool("buf", "lint")([top]) for top in tops), protos),
        ("clang-tidy", lambda names: run_clang_tidy(ROOT, names), cpp),
    ]
    failed = []
    for title, check, inputs in checks:
        if inputs:
            print(f"== {title}", flush=True)
            if not check(inputs):
                failed.append(title)
    if failed:
        sys.exit(f"lint failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
