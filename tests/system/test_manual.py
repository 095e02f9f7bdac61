"""That the manual's reference is current, its links lead somewhere, and its walk works."""

import os
import re

from manual import reference
from manual.links import broken_links
from support import BIN_DIR, BUILD_DIR, LOCAL, ROOT


def test_the_reference_is_what_the_definitions_say():
    committed = {path.name: path.read_text() for path in reference.DIRECTORY.iterdir()}
    assert committed == reference.pages(), "run ./dev reference"


def test_no_link_to_or_in_the_manual_is_broken():
    names = LOCAL.run("git", "ls-files", "-z", cwd=ROOT).stdout.split("\0")
    assert list(broken_links(ROOT, [name for name in names if (ROOT / name).is_file()])) == []


def test_a_missing_page_or_heading_is_a_broken_link(tmp_path):
    docs = tmp_path / "docs"
    docs.mkdir()
    (docs / "a.md").write_text("# A's `top`\n[](#as-top) [](#end) [](b.md) [](https://example.com)")
    (tmp_path / "code").write_text(f"See {docs.name}/a.md#as-top and {docs.name}/a.md#middle.")

    broken = broken_links(docs.parent, [f"{docs.name}/a.md", "code"])

    assert [line.split(": ")[1] for line in broken] == ["#end", "b.md", "a.md#middle"]


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text().split("## The manual")[1]
    pages = [str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page})" not in readme] == []


def test_getting_started_prints_what_it_shows(testbed, network):
    page = (ROOT / "docs/getting-started.md").read_text()
    build, *steps = re.findall(r"```sh\n(.*?)```", page, re.DOTALL)
    assert build.startswith("./dev build")
    env = {"PATH": f"{BIN_DIR}:{BUILD_DIR}/examples:{os.defpath}"}
    # The page's ports are fixed, so it gets a network of its own.
    script = ["trap 'kill -KILL $(jobs -p) 2>/dev/null || true' EXIT", f"cd {testbed.directory}"]
    command = ["bash", "-eo", "pipefail", "-c", "\n".join([*script, *steps])]

    shell = testbed.spawn(command, env, network.namespace())

    assert shell.wait(timeout=300) == 0
    printed = iter(shell.log().splitlines())
    shown = "".join(re.findall(r"```text\n(.*?)```", page, re.DOTALL)).splitlines()
    # Each search goes on from the last, so the lines must come in the page's order.
    assert shown and [line for line in shown if line not in printed] == []
