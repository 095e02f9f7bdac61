"""Holds the direction of includes.

One file in each folder of the product opens with a comment that has a line such as

    // May use: dataplane/base, dataplane/ring.

The folder's files may include only their own folder and those, and the lists may form no cycle.
"""

import graphlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

_PRODUCT = ("api/", "dataplane/", "service/")
_INCLUDE = re.compile(r'\s*#\s*include\s*[<"]([^>"]+)')
_DECLARATION = re.compile(r"^// May use:([^.]*)\.$", re.MULTILINE)
_CONTROL_PLANE = r"grpc|google/protobuf/|prometheus/|api/proto/|service/"
_INTERNALS = r"dataplane/|service/"
# What the files under each folder never include, whatever their lists say.
_FORBIDDEN = {
    "api/": rf"{_CONTROL_PLANE}|{_INTERNALS}|absl/",
    "dataplane/": _CONTROL_PLANE,
    "dataplane/gateway/": "dataplane/library/",
    "dataplane/library/": "dataplane/gateway/|absl/",
    # These show what a user's program can do.
    "docs/examples/": rf"{_INTERNALS}|tests/",
    "tests/bench/": _INTERNALS,
    "tests/support/exercise/": _INTERNALS,
}


def _located(include: str) -> str:
    """The path from the root, for the headers that are included by a shorter one."""
    if include.startswith("weft/v1/"):
        return f"api/proto/{include}"
    return f"api/include/{include}" if include.startswith("weft/") else include


def _folder_of(path: str) -> str:
    whole = [top for top in ("api/include", "api/proto") if path.startswith(f"{top}/")]
    return whole[0] if whole else str(PurePosixPath(path).parent)


def _declarations(texts: Mapping[str, str]) -> dict[str, list[set[str]]]:
    found: dict[str, list[set[str]]] = {}
    for name, text in texts.items():
        if name.startswith(_PRODUCT):
            lists = found.setdefault(_folder_of(name), [])
            for listed in _DECLARATION.findall(text.partition("\n#")[0]):
                lists.append(set(re.findall(r"\w[\w/]*", listed)) - {"nothing"})
    return found


def find_faults(texts: Mapping[str, str]) -> Iterator[str]:
    """`texts` has the text of each C++ file of the project, by its path."""
    declared = _declarations(texts)
    for folder, lists in declared.items():
        if len(lists) != 1:
            yield f"{folder}: one file must open with 'May use: ...', not {len(lists)}"
    allowed = {folder: set().union(*lists) for folder, lists in declared.items()}
    used: dict[str, set[str]] = {folder: set() for folder in allowed}

    for name, text in texts.items():
        folder = _folder_of(name)
        rules = [rule for top, rule in _FORBIDDEN.items() if name.startswith(top)]
        for number, line in enumerate(text.splitlines(), 1):
            if not (include := _INCLUDE.match(line)):
                continue
            path = _located(include[1])
            target = _folder_of(path)
            if re.match("|".join([*rules, r"[.][.]/"]), path):
                yield f"{name}:{number}: this include points the wrong way: {line}"
            elif folder in allowed and target != folder and path.startswith((*_PRODUCT, "tests/")):
                used[folder].add(target)
                if target not in allowed[folder]:
                    yield f"{name}:{number}: {folder} may not use {target}: {line}"

    for folder, targets in allowed.items():
        for target in sorted(targets - used[folder]):
            yield f"{folder}: its list names {target}, which it does not use"
    try:
        graphlib.TopologicalSorter(allowed).prepare()
    except graphlib.CycleError as cycle:
        yield f"these folders use each other in a cycle: {', '.join(cycle.args[1])}"


def check_includes(root: Path, files: Sequence[str]) -> bool:
    faults = list(find_faults({name: (root / name).read_text() for name in files}))
    for fault in faults:
        print(fault)
    return not faults
