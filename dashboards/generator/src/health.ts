// The panels that answer "is it healthy". Their limits are those of ../../prometheus/alerts.yaml.
import * as units from "@grafana/grafana-foundation-sdk/units";

import { TO_NODE, TO_TENANT } from "./links";
import { type Panel, figure, list } from "./panels";
import { type Scope, max, rate, select, sum } from "./promql";
import { QUOTA_LIMIT, SATURATED, STUCK_SECONDS, pollerLoad, quotaUse } from "./shared";

function unreachablePeers(scope: Scope): Panel {
  return figure({
    title: "Unreachable peers",
    description:
      "Connections to other gateways that were needed and could not be made. Operations " +
      "towards those gateways fail.",
    expr: sum([], select("weft_peer_unreachable", scope.fabric)),
    bad: 1,
  });
}

function fallbacks(scope: Scope): Panel {
  return figure({
    title: "Fallbacks",
    description:
      "Connections that use a slower transport than both ends allow, such as UDP in place of " +
      "EFA. `weftctl list peers` says why.",
    expr: sum([], select("weft_peer_fallback", scope.fabric)),
    warn: 1,
  });
}

function longestStall(scope: Scope): Panel {
  return figure({
    title: "Longest stall",
    description:
      "The longest that a sender has now waited for a live receiver to finish any of its " +
      "operations. The table under Back-pressure names both.",
    expr: max([], select("weft_endpoint_stalled_seconds", scope.endpoint)),
    unit: units.Seconds,
    warn: 30,
    bad: STUCK_SECONDS,
  });
}

function errors(scope: Scope): Panel {
  return figure({
    title: "Errors",
    description: "Operations that were refused or failed, each second, in whole domains.",
    expr: sum([], rate("weft_domain_errors_total", scope.domain)),
    unit: units.OpsPerSecond,
    warn: 0.001,
  });
}

function busiestPoller(scope: Scope): Panel {
  return figure({
    title: "Poller load",
    description:
      "The share of its time that the busiest gateway's poller works. Near 100% it limits all " +
      "that node's traffic to other nodes.",
    expr: max([], pollerLoad(scope)),
    unit: units.PercentUnit,
    warn: 0.7,
    bad: SATURATED,
  });
}

function fullestQuota(scope: Scope): Panel {
  return figure({
    title: "Fullest quota",
    description: "The largest share in use of any quota of a fabric or a domain.",
    expr: max([], quotaUse(scope)),
    unit: units.PercentUnit,
    warn: 0.75,
    bad: QUOTA_LIMIT,
  });
}

/** The figures that every dashboard has. */
export function figures(scope: Scope): Panel[] {
  return [
    unreachablePeers(scope),
    fallbacks(scope),
    errors(scope),
    longestStall(scope),
    busiestPoller(scope),
    fullestQuota(scope),
  ];
}

export function unappliedManifests(scope: Scope): Panel {
  return figure({
    title: "Not reconciled",
    description:
      "Gateways that cannot apply their manifests, and run the last good state. " +
      "`weftctl get node` gives the error.",
    expr: sum([], select("weft_desired_state_failing", scope.node)),
    warn: 1,
  });
}

/** `matchers` choose among the alerts' labels. */
export function alerts(matchers: string): Panel {
  const labels = ["alertname", "severity", "node", "fabric"];
  return list({
    title: "Alerts",
    description: "Weft's alerts that are firing. docs/runbook.md has a section for each.",
    labels,
    columns: [
      {
        title: "Firing",
        expr: sum(labels, select("ALERTS", 'alertname=~"Weft.*"', 'alertstate="firing"', matchers)),
        bad: 1,
      },
    ],
    drills: [TO_NODE, TO_TENANT],
  });
}
