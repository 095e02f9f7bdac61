"""Prometheus against real gateways under load and faults: every query of ours must give data."""

import contextlib
import math
import re
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from support import wait_until
from support.grafana import DASHBOARDS, interpolate, label_query, labels_needed, panels, variables
from support.prometheus import (
    GATEWAY_NAMESPACE,
    RATE_WINDOW,
    Prometheus,
    alert_rules,
    selectors,
)
from support.troubled_fleet import PODS, TroubledFleet

# What an operator chooses. Every other variable stays at All.
CHOSEN = {"weft-fleet": {}, "weft-node": {"node": "main"}, "weft-tenant": {"fabric": "default"}}
# The one panel that has something to say only about another node.
CHOSEN_FOR_PANEL = {("weft-node", "Gateway down"): {"node": "dead"}}
# A test cannot fill these at will, so this panel's data may be all zeros.
MAY_BE_ZERO = {"Full send queues"}
# Reaching their limits takes minutes, idle cores or a slow link.
# What they compare with them must be there.
BELOW_THEIR_LIMITS = {
    "WeftLongRoundTrips",
    "WeftReceiverStuck",
    "WeftPollerSaturated",
}


@dataclass(frozen=True)
class Demand:
    """A query that must give a value, in a series that has all of `labels`."""

    what: str
    ask: Callable
    query: str
    labels: frozenset = frozenset()
    may_be_zero: bool = False

    def is_met(self):
        return any(
            self.labels <= sample.labels.keys()
            and math.isfinite(sample.value)
            and (sample.value != 0 or self.may_be_zero)
            for sample in self.ask(self.query)
        )


def fill(query, uid, **chosen):
    chosen = {"__rate_interval": RATE_WINDOW, **CHOSEN[uid], **chosen}
    return interpolate(query, DASHBOARDS[uid], chosen)


def panel_demands(prometheus):
    for uid, dashboard in DASHBOARDS.items():
        for panel in panels(dashboard):
            title = panel["title"]
            for target in panel["targets"]:
                yield Demand(
                    f"{uid}: {title}",
                    prometheus.now if target["instant"] else prometheus.so_far,
                    fill(target["expr"], uid, **CHOSEN_FOR_PANEL.get((uid, title), {})),
                    frozenset(labels_needed(panel, target)),
                    title in MAY_BE_ZERO,
                )


def alert_demands(prometheus):
    for name, rule in alert_rules().items():
        if name == "WeftNoGateways":
            continue
        query = f'ALERTS{{alertname="{name}", alertstate="firing"}}'
        if name in BELOW_THEIR_LIMITS:
            query = re.sub(r"> [\d.]+", "", rule["expr"])
        labels = re.findall(r"\$labels\.(\w+)", rule["annotations"]["summary"])
        yield Demand(name, prometheus.now, query, frozenset(labels))


def selector_demands(prometheus, queries):
    """So that one side of an `or` cannot stand in for a mistake in the other."""
    for selector in sorted({each for query in queries for each in selectors(query)}):
        yield Demand("a selector", prometheus.now, selector, may_be_zero=True)


def await_demands(fleet, demands):
    unmet = list(demands)

    def all_are_met():
        fleet.keep_troubling()
        unmet[:] = [demand for demand in unmet if not demand.is_met()]
        return not unmet

    try:
        wait_until(all_are_met, "data from every query")
    except TimeoutError:
        pytest.fail("no data from:\n" + "\n".join(f"{d.what}: {d.query}" for d in unmet))


def offered(prometheus, uid, name, **chosen):
    """The values in a variable's menu."""
    selector, label = label_query(variables(DASHBOARDS[uid])[name])
    return prometheus.label_values(fill(selector, uid, **chosen), label)


def check_variables(prometheus, fleet):
    namespaces, pods = map(set, zip(*(pod.split("/") for pod in PODS), strict=True))
    for uid, dashboard in DASHBOARDS.items():
        for name, variable in variables(dashboard).items():
            assert variable["type"] == "datasource" or offered(prometheus, uid, name), (uid, name)
        assert offered(prometheus, uid, "pod") == pods
    assert offered(prometheus, "weft-node", "node") == fleet.nodes.keys()
    assert offered(prometheus, "weft-tenant", "namespace") == namespaces
    assert offered(prometheus, "weft-tenant", "pod", namespace="speech") == {"server"}
    assert "metrics" not in offered(prometheus, "weft-tenant", "endpoint")


def check_choosing_a_pod(prometheus):
    for uid, dashboard in DASHBOARDS.items():
        queries = [target["expr"] for panel in panels(dashboard) for target in panel["targets"]]
        shown = {
            sample.labels.get("pod")
            for query in queries
            for sample in prometheus.now(fill(query, uid, pod="trainer"))
        }
        assert shown == {"trainer", None}, uid


def check_the_gateway_is_no_tenant(prometheus, demands):
    for demand in demands:
        for sample in prometheus.now(demand.query):
            assert sample.labels.get("namespace") != GATEWAY_NAMESPACE, demand.what
            assert not sample.labels.get("pod", "").startswith("weft-"), demand.what
            assert sample.labels.get("endpoint") != "metrics", demand.what


def test_every_panel_variable_and_alert_has_data(testbed, tool, seed):
    program = tool("prometheus")
    with contextlib.ExitStack() as cleanup:
        fleet = TroubledFleet(testbed, cleanup, seed)
        prometheus = Prometheus(testbed, program, fleet.nodes)
        fleet.start_traffic()
        wait_until(lambda: prometheus.now("weft_rail_reads_total > 0"), "a scrape of traffic")
        fleet.start_trouble()

        of_panels = list(panel_demands(prometheus))
        queries = [d.query for d in of_panels] + [r["expr"] for r in alert_rules().values()]
        of_selectors = selector_demands(prometheus, queries)
        await_demands(fleet, [*of_panels, *alert_demands(prometheus), *of_selectors])

        assert not prometheus.now('ALERTS{alertname="WeftNoGateways"}')
        check_variables(prometheus, fleet)
        check_choosing_a_pod(prometheus)
        check_the_gateway_is_no_tenant(prometheus, of_panels)
