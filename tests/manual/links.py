"""Finds links in Markdown, and mentions of the manual in any file, that lead nowhere."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_CODE_BLOCK = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
_LINK = re.compile(r"\]\((?!\w+:)([^)\s]+)\)")
# The Debian package installs the manual under /usr/share/doc/weft.
_MENTION = re.compile(r"\b(?:docs|share/doc/weft)/([\w/-]+\.md(?:#[\w-]+)?)")


def _anchors(page: Path) -> set[str]:
    """The names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", _CODE_BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def _leads_somewhere(target: str, directory: Path, page: Path) -> bool:
    name, _, anchor = target.partition("#")
    path = directory / name if name else page
    return path.exists() and (not anchor or anchor in _anchors(path))


def broken_links(root: Path, names: Iterable[str]) -> Iterator[str]:
    """Yields "FILE: TARGET" for each broken link in those files under `root`."""
    for name in names:
        path = root / name
        text = path.read_text(errors="replace")
        targets = [(target, root / "docs") for target in _MENTION.findall(text)]
        if path.suffix == ".md":
            targets += [(each, path.parent) for each in _LINK.findall(_CODE_BLOCK.sub("", text))]
        for target, directory in targets:
            if not _leads_somewhere(target, directory, path):
                yield f"{name}: {target}"
