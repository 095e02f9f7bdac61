// Panels that more than one dashboard has. `by` names the labels that tell their lines apart.
import * as units from "@grafana/grafana-foundation-sdk/units";

import { type Drill, TO_NODE, TO_POD, TO_TENANT } from "./links";
import { type Panel, distribution, graph, list } from "./panels";
import { INCOMING, OUTGOING, STARTED, type Scope } from "./promql";
import { lines, max, quantile, rate, select, share, sum, top, topSums } from "./promql";

// Where the alerts begin.
export const QUOTA_LIMIT = 0.9;
export const RETRANSMISSION_LIMIT = 0.02;
export const LONG_ROUND_TRIP = 0.05;
export const SATURATED = 0.9;
export const STUCK_SECONDS = 300;

export const PAYLOAD_RATE = units.BytesPerSecondIEC;

function drillFor(by: string[]): Drill | undefined {
  if (by.includes("fabric")) return TO_TENANT;
  return by.includes("node") ? TO_NODE : undefined;
}

export function pollerLoad(scope: Scope): string {
  return rate("weft_poller_seconds_total", scope.node, 'state="busy"');
}

/** Fabrics and domains have the same metrics of their quotas. Only a domain's have `domain`. */
function atBothLevels(scope: Scope, query: typeof select, name: string): string {
  return `${query(`weft_fabric_${name}`, scope.fabric)} or ${query(`weft_domain_${name}`, scope.domain)}`;
}

export function quotaUse(scope: Scope): string {
  return atBothLevels(scope, select, "quota_used_ratio");
}

export function latencyBuckets(scope: Scope): string {
  return rate("weft_domain_operation_duration_seconds_bucket", scope.domain);
}

export function roundTripBuckets(scope: Scope): string {
  return rate("weft_domain_round_trip_seconds_bucket", scope.domain);
}

export function throughput(scope: Scope, title: string, by: string[]): Panel {
  return graph({
    title,
    description:
      "Payload of the sends, reads, writes and atomics that succeeded, counted where they " +
      "started. A transfer counts at both ends. It covers whole domains, whichever pods are chosen.",
    series: [topSums(by, rate("weft_domain_bytes_total", scope.domain, STARTED))],
    unit: PAYLOAD_RATE,
    drill: drillFor(by),
  });
}

export function operations(scope: Scope, title: string, by: string[]): Panel {
  return graph({
    title,
    description:
      "Sends, reads, writes and atomics that succeeded. It covers whole domains, whichever pods " +
      "are chosen.",
    series: [topSums(by, rate("weft_domain_operations_total", scope.domain, STARTED))],
    unit: units.OpsPerSecond,
    drill: drillFor(by),
  });
}

export function pods(scope: Scope): Panel {
  const labels = ["namespace", "pod", "fabric", "node"];
  const of = (metric: string, ...more: string[]) =>
    sum(labels, rate(metric, scope.endpoint, 'pod!=""', ...more));
  return list({
    title: "Pods",
    description:
      "Pods that have endpoints open, as the kubelet names them. Programs that did not attach " +
      "through the device plugin have no pod, and show only among the endpoints.",
    labels,
    columns: [
      { title: "Out", expr: of("weft_endpoint_bytes_total", OUTGOING), unit: PAYLOAD_RATE },
      { title: "In", expr: of("weft_endpoint_bytes_total", INCOMING), unit: PAYLOAD_RATE },
      { title: "Operations", expr: of("weft_endpoint_operations_total"), unit: units.OpsPerSecond },
      {
        title: "Peers holding it back",
        expr: sum(labels, select("weft_endpoint_stalled_peers", scope.endpoint, 'pod!=""')),
      },
    ],
    drills: [TO_POD, TO_TENANT, TO_NODE],
  });
}

export function latency(scope: Scope, title: string, q: number, by: string[]): Panel {
  return graph({
    title,
    description:
      "From the call to its completion, for a sample of operations in whole domains. It includes " +
      "the wait for the receiver, and grows with size. A short send completes before it leaves " +
      "the node, so only the round trip shows its delay. Buckets are a factor of 4 apart.",
    series: [top(by, quantile(q, by, latencyBuckets(scope)))],
    unit: units.Seconds,
    logarithmic: true,
    drill: drillFor(by),
  });
}

export function latencyDistribution(scope: Scope): Panel {
  return distribution({
    title: "Latency distribution",
    description:
      "Sampled operations each second, by how long they took. Two bands are usually two " +
      "transports or two sizes.",
    expr: sum(["le"], latencyBuckets(scope)),
  });
}

/** The round trip that tenants see, beside those who may be its cause. */
export function neighbours(scope: Scope, by: string[]): Panel[] {
  const domains = [...by, "fabric", "domain"];
  const carried = rate("weft_domain_carried_bytes_total", scope.node, 'direction!="local"');
  return [
    graph({
      title: "Round trip that tenants see, 99th percentile",
      description:
        "To another node and back, with the waits in the gateway's queues and in the network. " +
        "The gateway samples it while a domain sends. Buckets are a factor of 2 apart.",
      series: [top(domains, quantile(0.99, domains, roundTripBuckets(scope)))],
      unit: units.Seconds,
      logarithmic: true,
      alertAt: LONG_ROUND_TRIP,
      drill: TO_TENANT,
    }),
    graph({
      title: "Who fills the link",
      description:
        "Bytes to and from other nodes, as the gateway counts them. It shows every tenant of " +
        "these nodes, whichever is chosen. Look for a line that rises with the round trip.",
      series: [topSums(domains, carried)],
      unit: PAYLOAD_RATE,
      drill: TO_TENANT,
    }),
  ];
}

export function roundTrips(scope: Scope, by: string[]): Panel {
  return graph({
    title: "Round trip between gateways",
    description:
      "The slowest connections, without the waits in the gateway. If the round trip that " +
      "tenants see rises and this does not, look at rate caps and not at the network.",
    series: [top(by, max(by, select("weft_peer_rtt_seconds", scope.fabric)))],
    unit: units.Seconds,
    logarithmic: true,
    drill: drillFor(by),
  });
}

/** What congestion control sees on each connection, and what it makes of that. */
export function congestion(scope: Scope, by: string[]): Panel[] {
  const of = (metric: string) => select(metric, scope.fabric);
  const queued = `${of("weft_peer_rtt_seconds")} - ${of("weft_peer_min_rtt_seconds")}`;
  return [
    graph({
      title: "Queueing delay in the network",
      description:
        "The round trip between gateways, less the least one. Weft keeps its own queue to a few " +
        "milliseconds, so more comes from other traffic or from a lack of CPU.",
      series: [top(by, max(by, `clamp_min(${queued}, 0)`))],
      unit: units.Seconds,
      drill: drillFor(by),
    }),
    graph({
      title: "Congestion window",
      description:
        "How much may be in flight to a peer. A connection carries at most this in each round " +
        "trip. EFA devices control congestion themselves, and are left out.",
      series: [top(by, max(by, `${of("weft_peer_congestion_window_bytes")} > 0`))],
      unit: units.BytesIEC,
      logarithmic: true,
      drill: drillFor(by),
    }),
  ];
}

export function errorsByCause(scope: Scope, by: string[]): Panel {
  return graph({
    title: "Errors by cause",
    description:
      "Refused and failed operations in whole domains, those of programs that have ended too.",
    series: [topSums([...by, "cause"], rate("weft_domain_errors_total", scope.domain))],
    unit: units.OpsPerSecond,
    drill: drillFor(by),
  });
}

export function refusals(scope: Scope, by: string[]): Panel {
  return graph({
    title: "Refused accesses",
    description:
      "Reads, writes and atomics that a gateway refused as their target: a stale key, a missing " +
      "right or a bad range.",
    series: [
      topSums([...by, "target", "cause"], rate("weft_refused_accesses_total", scope.fabric)),
    ],
    unit: units.OpsPerSecond,
    drill: drillFor(by),
  });
}

const BACKPRESSURE =
  "`queue_full`: the program posts faster than it polls for completions. `peer`: the receiver " +
  "or the way to it is the limit.";

export function backpressure(metric: string, matchers: string, by: string[]): Panel {
  return graph({
    title: "Pushed back",
    description: `Times that senders had to wait. ${BACKPRESSURE}`,
    series: [topSums([...by, "reason"], rate(metric, matchers))],
    unit: units.EventsPerSecond,
    drill: drillFor(by),
  });
}

export function heldBack(scope: Scope, by: string[]): Panel {
  return graph({
    title: "Held back now",
    description:
      "Peers for which sends wait for room or credit. A sender that never stops waiting shows " +
      'here, and adds only 1 to "Pushed back".',
    series: [topSums(by, select("weft_endpoint_stalled_peers", scope.endpoint))],
    unit: units.Short,
    drill: drillFor(by),
  });
}

export function stalls(scope: Scope): Panel {
  const labels = ["receiver", "node", "fabric", "domain", "endpoint", "pod"];
  return list({
    title: "Who waits for whom",
    description:
      "Senders for which a live receiver has finished nothing for a second or more. The " +
      "receiver is not polling, or posts no matching receive. The other columns name the sender.",
    labels,
    columns: [
      {
        title: "Waited",
        expr: max(labels, select("weft_endpoint_stalled_seconds", scope.endpoint)),
        unit: units.Seconds,
        warn: 30,
        bad: STUCK_SECONDS,
      },
    ],
    drills: [TO_TENANT, TO_NODE],
  });
}

export function pollers(scope: Scope): Panel {
  return graph({
    title: "Poller load by node",
    description:
      "The share of its time that each gateway's poller works, for all fabrics. Spinning does " +
      "not count, so this says more than CPU use.",
    series: [top(["node"], max(["node"], pollerLoad(scope)))],
    unit: units.PercentUnit,
    alertAt: SATURATED,
    drill: TO_NODE,
  });
}

export function retransmissions(scope: Scope, by: string[]): Panel {
  const again = rate("weft_peer_retransmissions_total", scope.fabric);
  const sent = rate("weft_peer_packets_total", scope.fabric, 'direction="sent"');
  return graph({
    title: "Resent by Weft",
    description:
      "The share of datagrams that were sent again, on `udp` and `verbs`. On EFA the device " +
      "resends, and this stays empty.",
    series: [top(by, share(by, again, sent))],
    unit: units.PercentUnit,
    alertAt: RETRANSMISSION_LIMIT,
    drill: drillFor(by),
  });
}

export function hardware(scope: Scope, counters: string): string {
  return rate("weft_device_hardware_total", scope.node, `counter=~"${counters}"`);
}

export function deviceRetransmissions(scope: Scope, by: string[]): Panel {
  return graph({
    title: "Resent by EFA devices",
    description:
      "The share of packets that a device sent again, for all programs on its node. Older " +
      "drivers do not count them.",
    series: [top(by, share(by, hardware(scope, "retrans_pkts"), hardware(scope, "tx_pkts")))],
    unit: units.PercentUnit,
    alertAt: RETRANSMISSION_LIMIT,
    drill: drillFor(by),
  });
}

export function quotas(scope: Scope, by: string[]): Panel {
  const labels = [...by, "domain", "resource"];
  return graph({
    title: "Quota use",
    description:
      "The share in use of each quota that is set. Quotas hold on each node by itself. A line " +
      "with no domain is the fabric's own quota.",
    series: [top(labels, max(labels, quotaUse(scope)))],
    unit: units.PercentUnit,
    alertAt: QUOTA_LIMIT,
    drill: drillFor(by),
  });
}

export function throttling(scope: Scope, by: string[]): Panel {
  const labels = [...by, "domain", "direction"];
  return graph({
    title: "Held at the rate cap",
    description: "The share of time that `max_bytes_per_second` held traffic back.",
    series: [top(labels, max(labels, atBothLevels(scope, rate, "throttled_seconds_total")))],
    unit: units.PercentUnit,
    drill: drillFor(by),
  });
}

export function transports(scope: Scope): Panel {
  const bytes = rate("weft_domain_bytes_total", scope.domain, STARTED);
  return graph({
    title: "Throughput by transport",
    description:
      "`shm` stays within a node. `udp` between nodes that have EFA is a fallback or a policy.",
    series: [lines(["transport"], sum(["transport"], bytes))],
    unit: PAYLOAD_RATE,
    stacked: true,
  });
}

export function connections(scope: Scope): Panel {
  const labels = ["node", "fabric", "peer", "transport"];
  const now = (metric: string) => max(labels, select(metric, scope.fabric));
  return list({
    title: "Connections",
    description:
      "Each connection to another gateway, and its transport. Without RDMA read, bulk data " +
      "comes by sends, which costs the pollers more.",
    labels,
    columns: [
      { title: "Unreachable", expr: now("weft_peer_unreachable"), unit: units.BoolYesNo, bad: 1 },
      { title: "Fallback", expr: now("weft_peer_fallback"), unit: units.BoolYesNo, warn: 1 },
      { title: "RDMA read", expr: now("weft_peer_rdma_read"), unit: units.BoolYesNo },
      { title: "Round trip", expr: now("weft_peer_rtt_seconds"), unit: units.Seconds },
      { title: "MTU", expr: now("weft_peer_mtu_bytes"), unit: units.NoUnit },
    ],
    drills: [TO_NODE, TO_TENANT],
  });
}
