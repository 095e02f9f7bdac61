"""The dashboards and the alerts as files. test_prometheus.py runs their queries."""

import itertools
import re

import pytest
import yaml

from support import LOCAL, ROOT
from support.grafana import DASHBOARDS, data_links, panels, variables
from support.prometheus import ALERTS_FILE, alert_rules

ALERT_CASES = ALERTS_FILE.with_name("alerts_test.yaml")
SECTIONS = [
    "Is it healthy?",
    "Who moves what",
    "Latency",
    "Errors",
    "Back-pressure",
    "Retransmissions",
    "Quotas",
    "Transport",
]


@pytest.fixture(params=["weft-fleet", "weft-node", "weft-tenant"])
def dashboard(request):
    assert DASHBOARDS[request.param]["uid"] == request.param
    return DASHBOARDS[request.param]


def test_all_have_the_same_sections_and_variables(dashboard):
    rows = [panel["title"] for panel in dashboard["panels"] if panel["type"] == "row"]
    assert rows[: len(SECTIONS)] == SECTIONS
    assert {"datasource", "node", "fabric", "pod"} <= variables(dashboard).keys()


def test_every_panel_has_a_description_a_unit_and_the_chosen_data_source(dashboard):
    for panel in panels(dashboard):
        assert panel["description"].endswith("."), panel["title"]
        for part in (panel, *panel["targets"]):
            assert part["datasource"]["uid"] == "${datasource}", panel["title"]
        if panel["type"] == "table":
            settings = [s for each in panel["fieldConfig"]["overrides"] for s in each["properties"]]
            assert [s["id"] for s in settings].count("unit") == len(panel["targets"])
        elif panel["type"] == "heatmap":
            assert panel["options"]["yAxis"]["unit"]
        else:
            assert panel["fieldConfig"]["defaults"]["unit"], panel["title"]


def test_panels_fill_the_grid_without_overlap(dashboard):
    assert len({panel["id"] for panel in dashboard["panels"]}) == len(dashboard["panels"])
    cells = [
        cell
        for at in (panel["gridPos"] for panel in dashboard["panels"])
        for cell in itertools.product(
            range(at["y"], at["y"] + at["h"]), range(at["x"], at["x"] + at["w"])
        )
    ]
    assert sorted(cells) == list(itertools.product(range(len(cells) // 24), range(24)))


def test_a_variable_uses_only_those_before_it_and_narrows_some_panel(dashboard):
    names = list(variables(dashboard))
    queries = " ".join(t["expr"] for panel in panels(dashboard) for t in panel["targets"])
    for index, variable in enumerate(variables(dashboard).values()):
        assert set(re.findall(r"\$(\w+)", variable["query"])) <= set(names[:index])
        if variable["type"] == "query":
            assert f"${variable['name']}" in queries
        if variable.get("multi"):
            assert f'="${variable["name"]}"' not in queries


def test_links_lead_to_dashboards_and_variables_that_exist(dashboard):
    menu = [link["url"] for link in dashboard["links"]]
    clicks = [url for panel in panels(dashboard) for url in data_links(panel)]
    assert clicks
    destinations = {url: re.match(r"/d/([\w-]+)\?", url)[1] for url in menu + clicks}
    assert {destinations[url] for url in menu} == DASHBOARDS.keys() - {dashboard["uid"]}
    for url, uid in destinations.items():
        there = variables(DASHBOARDS[uid])
        assert set(re.findall(r"var-(\w+)=", url)) <= there.keys()
        for name in re.findall(r"\$\{(\w+):queryparam\}", url):
            assert there[name].get("multi") or not variables(dashboard)[name].get("multi"), url


def test_no_query_makes_up_a_value(dashboard):
    for panel in panels(dashboard):
        for target in panel["targets"]:
            assert not re.search(r"\b(vector|absent\w*|scalar)\(", target["expr"])


def test_the_manual_installs_the_dashboards_where_grafana_is_told_to_look():
    provisioning = yaml.safe_load(
        (ROOT / "dashboards/provisioning/dashboards/weft.yaml").read_text()
    )
    (provider,) = provisioning["providers"]
    assert f"-t {provider['options']['path']} " in (ROOT / "docs/monitoring.md").read_text()


def test_the_alerts_pass_their_cases(tool):
    LOCAL.run(tool("promtool"), "check", "rules", "--lint-fatal", ALERTS_FILE)
    LOCAL.run(tool("promtool"), "test", "rules", ALERT_CASES)


def test_every_alert_has_cases_that_fire_and_that_do_not():
    cases = yaml.safe_load(ALERT_CASES.read_text())["tests"]
    checks = [check for case in cases for check in case["alert_rule_test"]]
    covered = {(check["alertname"], bool(check["exp_alerts"])) for check in checks}
    assert covered == set(itertools.product(alert_rules(), (True, False)))


def test_the_runbook_has_every_alert():
    runbook = (ROOT / "docs/runbook.md").read_text()
    assert re.findall(r"^## (\w+)$", runbook, re.MULTILINE) == list(alert_rules())
    for name, rule in alert_rules().items():
        assert rule["annotations"]["runbook"] == f"docs/runbook.md#{name.lower()}"
        row = rf"^\| \[{name}\]\S+ \| {rule['labels']['severity']} \|.*\| {rule['for']} \|$"
        assert re.search(row, runbook, re.MULTILINE), name
