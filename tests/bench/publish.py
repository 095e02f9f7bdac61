"""Rewrites the tables and pictures of docs/performance.md from runs of ./dev bench --json."""

import argparse
import re
from pathlib import Path

from support import ROOT, run_main
from support.tables import markdown_table

from . import pictures, record, report
from .rows import ROWS, SWEEPS
from .scale import CHECKS

_BEGIN = "<!-- ./dev figures writes from here -->"
_END = "<!-- to here -->"


def publish(figures: record.Record, page: Path) -> None:
    """Replaces what lies between the page's two marks, and the pictures in images/ beside it."""
    parts = re.split(f"{re.escape(_BEGIN)}.*?{re.escape(_END)}", page.read_text(), flags=re.DOTALL)
    if len(parts) != 2:
        raise RuntimeError(f"{page} must have {_BEGIN} once, and {_END} after it")
    blocks = ["\n".join(f"- {name.capitalize()}: {v}" for name, v in figures.setting.items())]
    for title, table in report.summary(figures, markdown_table).items():
        blocks += [f"### {title}", table]
    drawings: dict[str, str] = {}
    for sweep in (sweep for sweep in SWEEPS if sweep.id in figures.sweeps):
        blocks += [] if drawings else ["### By size"]
        blocks.append(f"![{sweep.row.title}, by message size](images/{sweep.id}.svg)")
        drawings[f"images/{sweep.id}.svg"] = pictures.draw(sweep, figures.sweeps[sweep.id])

    for name, drawing in drawings.items():
        (page.parent / name).parent.mkdir(exist_ok=True)
        (page.parent / name).write_text(drawing)
    page.write_text(parts[0] + "\n\n".join([_BEGIN, *blocks, _END]) + parts[1])


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev figures", description=__doc__)
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="a later one's rows replace an earlier's",
    )
    add("--page", type=Path, default=ROOT / "docs/performance.md", help="another page to rewrite")
    add("--partial", action="store_true", help="leave out the rows that no FILE has")
    arguments = parser.parse_args()
    figures = record.read(arguments.files)
    present = {*figures.rows, *figures.sweeps, *figures.scale}
    wanted = [*(row.id for row in ROWS), *(sweep.id for sweep in SWEEPS), *CHECKS]
    if (missing := [name for name in wanted if name not in present]) and not arguments.partial:
        raise RuntimeError(f"run ./dev bench --rows {','.join(missing)} too, or give --partial")
    publish(figures, arguments.page)


if __name__ == "__main__":
    run_main(main)
