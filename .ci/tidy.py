"""Runs clang-tidy in parallel, and remembers by content which files were clean."""

import hashlib
import json
import os
import shlex
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft/clang-tidy"

# One object of compile_commands.json.
_Entry = dict[str, str]


def _project_inputs(root: Path, entry: _Entry) -> list[Path]:
    """The source and each header under `root` that it includes, generated ones too."""
    command = shlex.split(entry["command"])
    output = command.index("-o")
    del command[output : output + 2]
    # A file that does not preprocess lists nothing, and clang-tidy then says why.
    rule = subprocess.run([*command, "-M"], cwd=entry["directory"], capture_output=True, text=True)
    names = shlex.split(rule.stdout.replace("\\\n", " "))[1:]
    paths = {Path(os.path.normpath(Path(entry["directory"], name))) for name in names}
    return sorted(path for path in paths if path.is_relative_to(root))


def _key(root: Path, entry: _Entry, tidy_version: str) -> str:
    """A digest of all that the verdict depends on. It is the same in every clone."""
    configs = [folder / ".clang-tidy" for folder in Path(entry["file"]).parents]
    parts = [tidy_version, entry["command"].replace(str(root), "")]
    for path in [*configs, *_project_inputs(root, entry)]:
        if path.is_relative_to(root) and path.exists():
            parts += [str(path.relative_to(root)), path.read_text()]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def run_clang_tidy(root: Path, files: Sequence[str]) -> bool:
    """Checks the sources among `files`. Headers are checked with the sources that include them."""
    build = root / "build"
    database: list[_Entry] = json.loads((build / "compile_commands.json").read_text())
    entries = {Path(entry["file"]): entry for entry in database}
    # The later lines name the processor, which has no bearing.
    version = subprocess.check_output(["clang-tidy", "--version"], text=True).splitlines()[0]
    _CACHE.mkdir(parents=True, exist_ok=True)

    def check(source: Path) -> bool:
        if source not in entries:
            print(f"{source}: no CMake target builds this file", flush=True)
            return False
        known_clean = _CACHE / _key(root, entries[source], version)
        if known_clean.exists():
            return True
        command = ["clang-tidy", "-p", str(build), "--quiet", str(source)]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout + result.stderr, flush=True)
            return False
        known_clean.touch()
        return True

    sources = [root / name for name in files if name.endswith(".cc")]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(check, sources))
    return all(verdicts)
