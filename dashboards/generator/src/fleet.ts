// All gateways: which node or tenant to look at.
import * as units from "@grafana/grafana-foundation-sdk/units";

import { fabricAndPod, gatewayScope } from "./gateways";
import * as health from "./health";
import { TO_NODE, UID } from "./links";
import { page } from "./page";
import { figure, graph, list } from "./panels";
import { JOB, STARTED, lines, max, rate, select, sum } from "./promql";
import * as sections from "./sections";
import * as shared from "./shared";

const scope = gatewayScope('node=~"$node"');

const down = `${select("up", scope.node)} == bool 0`;

const gatewaysDown = figure({
  title: "Gateways down",
  description: "Gateways that Prometheus knows of and cannot scrape.",
  expr: sum([], down),
  empty: "No targets",
  bad: 1,
});

const nodes = list({
  title: "Nodes",
  description: "Every gateway, those that are down first. A click on a node opens its dashboard.",
  labels: ["node"],
  columns: [
    { title: "Down", expr: max(["node"], down), unit: units.BoolYesNo, bad: 1 },
    {
      title: "Throughput",
      expr: sum(["node"], rate("weft_domain_bytes_total", scope.domain, STARTED)),
      unit: shared.PAYLOAD_RATE,
    },
    {
      title: "Poller load",
      expr: max(["node"], shared.pollerLoad(scope)),
      unit: units.PercentUnit,
      bad: shared.SATURATED,
    },
    { title: "Endpoints", expr: sum(["node"], select("weft_domain_endpoints", scope.domain)) },
  ],
  drills: [TO_NODE],
});

const connections = graph({
  title: "Connections by transport",
  description: "Connections between gateways that are up, counted at each end and for each fabric.",
  series: [lines(["transport"], sum(["transport"], `${select("weft_peer_up", scope.fabric)} > 0`))],
  unit: units.Short,
  stacked: true,
});

const fallbacks = list({
  title: "Fallbacks by node",
  description: "Nodes with connections on a slower transport than both ends allow.",
  labels: ["node", "transport"],
  columns: [
    {
      title: "Connections",
      expr: sum(["node", "transport"], `${select("weft_peer_fallback", scope.fabric)} > 0`),
      warn: 1,
    },
  ],
  drills: [TO_NODE],
});

export const fleet = page({
  uid: UID.fleet,
  title: "Weft / Fleet",
  description: "All gateways: whether they are healthy, who moves what, and where it is slow.",
  variables: [
    { name: "node", description: "The gateways to show", series: select("up", JOB) },
    ...fabricAndPod(scope, "The tenants to show"),
  ],
  sections: [
    {
      title: "Is it healthy?",
      lines: [
        [gatewaysDown, ...health.figures(scope), health.unappliedManifests(scope)],
        [health.alerts('node=~"$node"'), nodes],
      ],
    },
    {
      title: "Who moves what",
      lines: [
        [
          shared.throughput(scope, "Throughput by fabric", ["fabric"]),
          shared.throughput(scope, "Throughput by node", ["node"]),
          shared.operations(scope, "Operations by fabric", ["fabric", "op"]),
        ],
        [shared.pods(scope)],
      ],
    },
    {
      title: "Latency",
      lines: [
        shared.neighbours(scope, ["node"]),
        [
          shared.latency(scope, "99th percentile by fabric", 0.99, ["fabric", "transport"]),
          shared.latency(scope, "99th percentile by node", 0.99, ["node"]),
          shared.roundTrips(scope, ["node", "peer"]),
        ],
      ],
    },
    sections.errors(scope, ["fabric"]),
    {
      title: "Back-pressure",
      lines: [
        [
          shared.backpressure("weft_domain_backpressure_total", scope.domain, ["fabric"]),
          shared.heldBack(scope, ["fabric"]),
          shared.pollers(scope),
        ],
        [shared.stalls(scope)],
      ],
    },
    sections.retransmissions(scope, ["node"]),
    sections.quotas(scope, ["fabric"]),
    { title: "Transport", lines: [[shared.transports(scope), connections, fallbacks]] },
  ],
});
