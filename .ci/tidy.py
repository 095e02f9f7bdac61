"""Runs clang-tidy on the sources of each target together, and remembers by content what was clean.

Nearly all of clang-tidy's time goes into a source's headers, which the sources of a target share.
"""

import hashlib
import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

_CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft/clang-tidy"
# GCC's precompiled headers, which clang cannot read.
_PRECOMPILED = re.compile(r" -Winvalid-pch -include \S+")


@dataclass(frozen=True)
class _Recipe:
    """How some sources of one target are compiled."""

    target: str
    compiler: str
    options: tuple[str, ...]


def _recipes(build: Path) -> Iterator[tuple[Path, _Recipe]]:
    for entry in json.loads((build / "compile_commands.json").read_text()):
        command = shlex.split(_PRECOMPILED.sub("", entry["command"]))
        output = command.index("-o")
        target = command[output + 1].split(".dir/")[0]
        recipe = _Recipe(target, command[0], tuple(command[1:output]))
        file = Path(entry["file"])
        if file.parent.name == "Unity":
            for name in re.findall(r'#include "(.*)"', file.read_text()):
                yield Path(name), recipe
        else:
            yield file, recipe


def _key(root: Path, recipe: _Recipe, sources: Sequence[Path], joined: Path, version: str) -> str:
    """A digest of all that the verdict depends on. It is the same in every clone."""
    # A file that does not preprocess lists nothing, and clang-tidy then says why.
    command = [recipe.compiler, *recipe.options, "-M", str(joined)]
    rule = subprocess.run(command, capture_output=True, text=True).stdout
    headers = {Path(os.path.normpath(name)) for name in shlex.split(rule.replace("\\\n", " "))[2:]}
    parts = [version, shlex.join(recipe.options).replace(str(root), "")]
    for path in [root / ".clang-tidy", *sources, *sorted(headers)]:
        if path.is_relative_to(root):
            parts += [str(path.relative_to(root)), path.read_text()]
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _join(sources: Sequence[Path], joined: Path) -> list[str]:
    """Writes the sources into one file, and returns where each of its lines came from."""
    # They are copied rather than included, because some checks look only at the main file.
    lines = {
        f"{source}:{number}": line
        for source in sources
        for number, line in enumerate(source.read_text().split("\n"), 1)
    }
    joined.write_text("\n".join(lines.values()))
    return list(lines)


def run_clang_tidy(root: Path, files: Sequence[str]) -> bool:
    """Checks the sources among `files`. Headers are checked with the sources that include them."""
    unbuilt = {root / name for name in files if name.endswith(".cc")}
    groups: dict[_Recipe, list[Path]] = {}
    for source, recipe in _recipes(root / "build"):
        if source in unbuilt:
            unbuilt.remove(source)
            groups.setdefault(recipe, []).append(source)
    for source in sorted(unbuilt):
        print(f"{source}: no CMake target builds this file", flush=True)
    # The later lines name the processor, which has no bearing.
    version = subprocess.check_output(["clang-tidy", "--version"], text=True).splitlines()[0]
    _CACHE.mkdir(parents=True, exist_ok=True)

    def check(recipe: _Recipe) -> bool:
        with tempfile.TemporaryDirectory(prefix="weft-tidy-") as scratch:
            joined = Path(scratch, "joined.cc")
            origins = _join(groups[recipe], joined)
            known_clean = _CACHE / _key(root, recipe, groups[recipe], joined, version)
            if known_clean.exists():
                return True
            command = ["clang-tidy", "--quiet", f"--config-file={root}/.clang-tidy", str(joined)]
            command += ["--", *recipe.options]
            result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            place = re.compile(rf"{re.escape(str(joined))}:(\d+)")
            output = result.stdout + result.stderr
            print(place.sub(lambda found: origins[int(found[1]) - 1], output), flush=True)
            return False
        known_clean.touch()
        return True

    largest_first = sorted(groups, key=lambda recipe: -len(groups[recipe]))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        verdicts = list(pool.map(check, largest_first))
    return all(verdicts) and not unbuilt
