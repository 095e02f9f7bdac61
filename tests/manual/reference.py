"""Writes docs/reference from the protos, the programs' help and the metrics' definitions."""

import re
from collections import defaultdict
from collections.abc import Iterator

from support import BIN_DIR, LOCAL, ROOT, run_main
from support.tables import markdown_table

from .protos import api_page, manifests_page

DIRECTORY = ROOT / "docs/reference"

_SECTION = r"// Reference: (?P<title>[^.]+)\.(?P<introduction>.*\n(?://.*\n)*)"
_METRIC = r'\{\s*"(?P<name>weft_\w+)",(?P<help>(?:\s*"[^"]*")+)(?:,\s*"(?P<labels>[\w ]*)")?\}'


def _help(program: str, *words: str) -> str:
    text = LOCAL.run(BIN_DIR / program, *words, "--help").stdout
    # Every command has these lines, and the last one would leave an empty list of options.
    text = re.sub(r"(?m)^(  -h,--help|Also takes the options) .*\n", "", text)
    text = re.sub(r"\n{3,}", "\n\n", text.replace("Options:\n\n", ""))
    return f"```text\n{text.strip()}\n```"


def _weftd_page() -> Iterator[str]:
    yield from ("# weftd", _help("weftd"), "## device-plugin", _help("weftd", "device-plugin"))


def _weftctl_page() -> Iterator[str]:
    overview = _help("weftctl")
    yield from ("# weftctl", overview)
    for line in overview.split("Commands:\n")[1].split("\n\n")[0].splitlines():
        command = line.split()[0]
        yield from (f"## {command}", _help("weftctl", command))


def _metrics_page() -> Iterator[str]:
    introductions: dict[str, str] = defaultdict(str)
    rows: dict[str, list[list[str]]] = defaultdict(list)
    for source in sorted(ROOT.glob("service/**/*.cc")):
        title = None
        for found in re.finditer(f"{_SECTION}|{_METRIC}", source.read_text()):
            if found["title"]:
                title = found["title"]
                introductions[title] += re.sub(r"(?m)^// ?", "", found["introduction"]).strip()
            elif title is None:
                raise RuntimeError(f'{source}: {found["name"]} needs a "Reference:" comment')
            else:
                labels = ", ".join(f"`{label}`" for label in (found["labels"] or "").split())
                meaning = "".join(re.findall(r'"([^"]*)"', found["help"]))
                rows[title].append([f"`{found['name']}`", labels, meaning])
    yield from ("# Metrics", "[Monitoring](../monitoring.md) shows how to scrape and read them.")
    for title in sorted(rows):
        table = markdown_table([["Metric", "Labels", "Meaning"], *rows[title]])
        yield from (f"## {title}", introductions[title], table)


def pages() -> dict[str, str]:
    """The text of each page, by its file's name."""
    notice = "<!-- Written by ./dev reference. Edit the definitions, and not this page. -->"
    blocks = {
        "api.md": api_page(),
        "manifests.md": manifests_page(),
        "metrics.md": _metrics_page(),
        "weftctl.md": _weftctl_page(),
        "weftd.md": _weftd_page(),
    }
    return {name: "\n\n".join([notice, *filter(None, it)]) + "\n" for name, it in blocks.items()}


def main() -> None:
    for name, text in pages().items():
        (DIRECTORY / name).write_text(text)


if __name__ == "__main__":
    run_main(main)
