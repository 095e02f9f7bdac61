// One fabric, down to its pods and endpoints.
import * as units from "@grafana/grafana-foundation-sdk/units";

import * as health from "./health";
import { TO_NODE, UID } from "./links";
import { page } from "./page";
import { type Panel, figure, graph } from "./panels";
import { JOB, type Scope, max, quantile, rate, select, sum, topSums } from "./promql";
import * as sections from "./sections";
import * as shared from "./shared";

const ofNodes = `${JOB}, node=~"$node"`;
const ofFabric = `${ofNodes}, fabric="$fabric"`;
const ofDomains = `${ofFabric}, domain=~"$domain"`;
const ofNamespaces = `${ofDomains}, namespace=~"$namespace"`;
const ofPods = `${ofNamespaces}, pod=~"$pod"`;
const scope: Scope = {
  node: ofNodes,
  fabric: ofFabric,
  domain: ofDomains,
  endpoint: `${ofPods}, endpoint=~"$endpoint"`,
};

const ENDPOINT = ["node", "pod", "domain", "endpoint"];

interface EndpointGraph {
  title: string;
  description: string;
  metric: string;
  unit: string;
  /** Labels that divide an endpoint's line. */
  by?: string[];
}

function byEndpoint({ metric, by = [], ...options }: EndpointGraph): Panel {
  const values = (metric.endsWith("_total") ? rate : select)(metric, scope.endpoint);
  return graph({ ...options, series: [topSums([...ENDPOINT, ...by], values)], drill: TO_NODE });
}

const endpoints = figure({
  title: "Endpoints",
  description: "The endpoints of the chosen domains, open or only provisioned.",
  expr: sum([], select("weft_domain_endpoints", scope.domain)),
});

const tailOf = (name: string, buckets: string) =>
  `label_replace(${quantile(0.99, [], buckets)} > 0, "of", "${name}", "", "")`;
const tails = [
  tailOf("operations", shared.latencyBuckets(scope)),
  tailOf("round trips", shared.roundTripBuckets(scope)),
];
const tailLatency = figure({
  title: "Latency, p99",
  description:
    "The 99th percentile of sampled operations or of round trips to other nodes, whichever is " +
    "longer, in whole domains.",
  expr: max([], tails.join(" or ")),
  unit: units.Seconds,
  empty: "Idle",
});

const podThroughput = graph({
  title: "Throughput by pod",
  description: "Payload of each pod's successful operations, in both directions.",
  series: [
    topSums(["namespace", "pod"], rate("weft_endpoint_bytes_total", scope.endpoint, 'pod!=""')),
  ],
  unit: shared.PAYLOAD_RATE,
});

const endpointThroughput = byEndpoint({
  title: "Throughput by endpoint",
  description: "Payload of successful operations. `_gateway` stands for transfers.",
  metric: "weft_endpoint_bytes_total",
  by: ["op"],
  unit: shared.PAYLOAD_RATE,
});

const endpointOperations = byEndpoint({
  title: "Operations by endpoint",
  description: "Successful operations. `remote_` ones are what peers did through the endpoint.",
  metric: "weft_endpoint_operations_total",
  by: ["op"],
  unit: units.OpsPerSecond,
});

const endpointErrors = graph({
  title: "Errors of open endpoints, so far",
  description:
    "Refused and failed operations since each endpoint opened. A step is an error. An endpoint " +
    "that closes leaves this graph, but its errors stay in its domain's.",
  series: [topSums([...ENDPOINT, "cause"], select("weft_endpoint_errors_total", scope.endpoint))],
  unit: units.Short,
  drill: TO_NODE,
});

const queues = byEndpoint({
  title: "Queue depths",
  description:
    "As of each program's last poll. A deep `completion` queue is a program that reads too few " +
    "completions, and a deep `unexpected` queue one that posts its receives late.",
  metric: "weft_endpoint_queue_depth",
  by: ["queue"],
  unit: units.Short,
});

const unexpected = byEndpoint({
  title: "Unexpected messages",
  description: "Messages that came before their receive. Each short one costs a further copy.",
  metric: "weft_endpoint_unexpected_messages_total",
  unit: units.OpsPerSecond,
});

const unexpectedBytes = byEndpoint({
  title: "Unexpected payload held",
  description: "At the fabric's `max_unexpected_bytes`, senders keep their data and wait.",
  metric: "weft_endpoint_unexpected_bytes",
  unit: units.BytesIEC,
});

const registered = graph({
  title: "Registered memory",
  description: "The size of each domain's regions.",
  series: [topSums(["node", "domain"], select("weft_domain_registered_bytes", scope.domain))],
  unit: units.BytesIEC,
  drill: TO_NODE,
});

const endpointTransports = byEndpoint({
  title: "Transport by endpoint",
  description: "The payload that each endpoint moves on each transport.",
  metric: "weft_endpoint_bytes_total",
  by: ["transport"],
  unit: shared.PAYLOAD_RATE,
});

export const tenant = page({
  uid: UID.tenant,
  title: "Weft / Tenant",
  description: "One fabric on all its nodes, down to its pods and endpoints.",
  variables: [
    {
      name: "fabric",
      description: "The tenant to show",
      series: select("weft_domain_endpoints", JOB),
      single: true,
    },
    {
      name: "node",
      description: "The gateways to show",
      series: select("weft_domain_endpoints", JOB, 'fabric="$fabric"'),
    },
    {
      name: "domain",
      description: "The domains to show",
      series: select("weft_domain_endpoints", ofFabric),
    },
    {
      name: "namespace",
      description: "Narrows the panels of pods and endpoints",
      series: select("weft_endpoint_peers", ofDomains),
    },
    {
      name: "pod",
      description: "Narrows the panels of pods and endpoints",
      series: select("weft_endpoint_peers", ofNamespaces),
    },
    {
      name: "endpoint",
      description: "Narrows the panels of pods and endpoints",
      series: select("weft_endpoint_backpressure_total", ofPods),
    },
  ],
  sections: [
    {
      title: "Is it healthy?",
      lines: [
        [...health.figures(scope), tailLatency, endpoints],
        // An alert without a fabric is about a whole node, and so about this tenant too.
        [health.alerts('node=~"$node", fabric=~"$fabric|"')],
      ],
    },
    {
      title: "Who moves what",
      lines: [
        [shared.throughput(scope, "Throughput by domain", ["domain", "op"]), podThroughput],
        [shared.pods(scope)],
        [endpointThroughput, endpointOperations],
      ],
    },
    {
      title: "Latency",
      lines: [
        shared.neighbours(scope, ["node"]),
        [
          shared.latency(scope, "Median", 0.5, ["domain", "op", "transport"]),
          shared.latency(scope, "99th percentile", 0.99, ["domain", "op", "transport"]),
        ],
        [shared.latencyDistribution(scope), shared.roundTrips(scope, ["node", "peer"])],
      ],
    },
    {
      title: "Errors",
      lines: [
        [shared.errorsByCause(scope, ["domain"]), endpointErrors, shared.refusals(scope, ["node"])],
      ],
    },
    {
      title: "Back-pressure",
      lines: [
        [shared.stalls(scope)],
        [
          shared.backpressure("weft_endpoint_backpressure_total", scope.endpoint, ENDPOINT),
          shared.heldBack(scope, ENDPOINT),
          queues,
        ],
        [unexpected, unexpectedBytes, shared.pollers(scope)],
      ],
    },
    sections.retransmissions(scope, ["node"]),
    sections.quotas(scope, ["node"], registered),
    {
      title: "Transport",
      lines: [[shared.transports(scope), endpointTransports], [shared.connections(scope)]],
    },
  ],
});
