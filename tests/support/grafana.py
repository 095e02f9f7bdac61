"""Reads the generated dashboards, and fills in their variables as Grafana would."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .process import ROOT

Json = dict[str, Any]

DASHBOARDS: dict[str, Json] = {
    path.stem: json.loads(path.read_text())
    for path in sorted((ROOT / "dashboards/grafana").glob("*.json"))
}


def panels(dashboard: Json) -> list[Json]:
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def variables(dashboard: Json) -> dict[str, Json]:
    return {variable["name"]: variable for variable in dashboard["templating"]["list"]}


def data_links(panel: Json) -> Iterator[str]:
    """The addresses behind a panel's series and cells."""
    config = panel["fieldConfig"]
    yield from (link["url"] for link in config["defaults"].get("links", []))
    for override in config["overrides"]:
        for setting in override["properties"]:
            if setting["id"] == "links":
                yield from (link["url"] for link in setting["value"])


def labels_needed(panel: Json, target: Json) -> set[str]:
    """The labels that a query's legend, its table and its panel's links refer to."""
    needed = set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", "")))
    for url in data_links(panel):
        needed.update(re.findall(r"\$\{__(?:field\.labels|data\.fields)\.(\w+)\}", url))
    for transformation in panel.get("transformations", []):
        columns = transformation["options"].get("indexByName", {})
        needed.update(name for name in columns if not name.startswith("Value"))
    return needed


def interpolate(query: str, dashboard: Json, chosen: Mapping[str, str]) -> str:
    """A variable that is not in `chosen` is set to All, and must allow that."""
    defined = variables(dashboard)

    def value(match: re.Match[str]) -> str:
        name = match[1]
        if name == "__rate_interval":
            return chosen[name]
        variable = defined[name]
        return chosen.get(name) or str(variable["allValue"])

    return re.sub(r"\$(\w+)", value, query)


def label_query(variable: Json) -> tuple[str, str]:
    """The selector and the label of a variable's label_values()."""
    match = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"])
    if not match:
        raise ValueError(f"not a label_values query: {variable['query']}")
    return match[1], match[2]
