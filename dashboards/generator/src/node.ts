// One gateway and its devices.
import * as units from "@grafana/grafana-foundation-sdk/units";

import { fabricAndPod, gatewayScope } from "./gateways";
import * as health from "./health";
import { UID } from "./links";
import { page } from "./page";
import { figure, graph, list } from "./panels";
import { JOB, lines, max, quantile, rate, select, sum, top, topSums } from "./promql";
import * as sections from "./sections";
import * as shared from "./shared";

const scope = gatewayScope('node="$node"');

const level = (metric: string) => sum([], select(metric, scope.node));
const byDevice = (expr: string) => sum(["device"], expr);
const railsDown = `${select("weft_rail_up", scope.node)} == bool 0`;

const gatewayDown = figure({
  title: "Gateway down",
  description: "Whether Prometheus fails to scrape this node's gateway.",
  expr: `${max([], select("up", scope.node))} == bool 0`,
  unit: units.BoolYesNo,
  empty: "No target",
  bad: 1,
});

const rails = figure({
  title: "Rails down",
  description: "RDMA devices that have failed and not worked since. The others carry their share.",
  expr: sum([], railsDown),
  empty: "No devices",
  warn: 1,
});

const poller = graph({
  title: "The pollers' time",
  description:
    "`busy` is work. `spinning` is waiting for work without sleeping, which looks like work in " +
    "CPU graphs. Each poller adds 100%.",
  series: [lines(["state"], sum(["state"], rate("weft_poller_seconds_total", scope.node)))],
  unit: units.PercentUnit,
  stacked: true,
});

const pollerLoads = graph({
  title: "Load by poller",
  description:
    "An endpoint stays with one poller, so a single busy endpoint can saturate its own while " +
    "the others idle.",
  series: [lines(["poller"], sum(["poller"], shared.pollerLoad(scope)), "poller")],
  unit: units.PercentUnit,
  alertAt: shared.SATURATED,
});

const fullLinks = graph({
  title: "Full send queues",
  description: "Bursts of datagrams that met a full queue in a device or a socket, and went later.",
  series: [lines(["link"], sum(["link"], rate("weft_link_blocked_sends_total", scope.node)))],
  unit: units.EventsPerSecond,
});

const devices = list({
  title: "Devices",
  description:
    "Every RDMA device of the node. `weftctl list devices` says why one is not in use. Sent and " +
    "received are the device's own counts, for all programs.",
  labels: ["device"],
  columns: [
    { title: "Down", expr: byDevice(railsDown), unit: units.BoolYesNo, bad: 1 },
    {
      title: "In use",
      expr: byDevice(select("weft_device_in_use", scope.node)),
      unit: units.BoolYesNo,
    },
    {
      title: "Sent",
      expr: byDevice(shared.hardware(scope, "tx_bytes")),
      unit: shared.PAYLOAD_RATE,
    },
    {
      title: "Received",
      expr: byDevice(shared.hardware(scope, "rx_bytes")),
      unit: shared.PAYLOAD_RATE,
    },
  ],
});

const reads = graph({
  title: "RDMA reads by rail",
  description: "Bulk data that this gateway pulled. Healthy rails carry about equal shares.",
  series: [lines(["device"], byDevice(rate("weft_rail_read_bytes_total", scope.node)))],
  unit: shared.PAYLOAD_RATE,
  stacked: true,
  empty: "No devices",
});

const railFailures = graph({
  title: "Rail failures",
  description:
    "Failed work requests by EFA's vendor code, which docs/wire-protocol.md explains, and the " +
    "pieces that were read again.",
  series: [
    topSums(["device", "code"], rate("weft_rail_errors_total", scope.node), "failed"),
    topSums(["device"], rate("weft_rail_reposted_reads_total", scope.node), "read again"),
  ],
  unit: units.EventsPerSecond,
});

const TROUBLE =
  "rx_drops|retrans_timeout_events|unresponsive_remote_events|impaired_remote_conn_events";
const deviceTrouble = graph({
  title: "Drops and timeouts in devices",
  description: "The device's own counts of dropped packets and silent peers, for all programs.",
  series: [topSums(["device", "counter"], shared.hardware(scope, TROUBLE))],
  unit: units.EventsPerSecond,
});

const readFallbacks = graph({
  title: "Bulk that fell back to sends",
  description:
    "Pulls that could not use RDMA read, and registrations that a device refused. The usual " +
    "cause is the memlock limit.",
  series: [
    lines([], sum([], rate("weft_rdma_read_fallbacks_total", scope.node)), "pulls"),
    lines([], sum([], rate("weft_rdma_registration_failures_total", scope.node)), "registrations"),
  ],
  unit: units.EventsPerSecond,
});

const memory = graph({
  title: "Memory",
  description:
    "Provisioned regions against `--region-budget`, and the memory that is registered for RDMA " +
    "reads, which each device pins.",
  series: [
    lines([], level("weft_region_budget_bytes"), "budget"),
    lines([], level("weft_region_budget_used_bytes"), "provisioned"),
    lines([], level("weft_rdma_registered_bytes"), "registered for RDMA"),
  ],
  unit: units.BytesIEC,
});

const STREAMS = 'method!~".*/(Watch.*|ReadRegion|WriteRegion|.*Benchmark)"';
const callBuckets = rate("weft_rpc_duration_seconds_bucket", scope.node, STREAMS);
const calls = graph({
  title: "API calls, 99th percentile",
  description: "How long gRPC calls take. Streams are left out.",
  series: [top(["method"], quantile(0.99, ["method"], callBuckets))],
  unit: units.Seconds,
  logarithmic: true,
});

const programs = graph({
  title: "Programs",
  description:
    "Programs that are attached, those whose place is reserved after a restart, and the " +
    "endpoints of any node whose atomics this gateway keeps track of.",
  series: [
    lines(["state"], sum(["state"], select("weft_attachments", scope.node))),
    lines([], level("weft_atomic_sessions"), "atomic sessions"),
  ],
  unit: units.Short,
});

export const node = page({
  uid: UID.node,
  title: "Weft / Node",
  description: "One gateway: its tenants, its pollers, its peers and its EFA devices.",
  variables: [
    { name: "node", description: "The gateway to show", series: select("up", JOB), single: true },
    ...fabricAndPod(scope, "The tenants to show. Pollers and devices serve all"),
  ],
  sections: [
    {
      title: "Is it healthy?",
      lines: [
        [gatewayDown, rails, ...health.figures(scope)],
        [health.alerts('node="$node"'), devices],
      ],
    },
    {
      title: "Who moves what",
      lines: [
        [
          shared.throughput(scope, "Throughput by domain", ["fabric", "domain"]),
          shared.operations(scope, "Operations by domain", ["fabric", "domain", "op"]),
          graph({
            title: "Traffic by peer",
            description:
              "Bytes of datagrams to and from other gateways. RDMA reads are not in datagrams: " +
              "see the rails.",
            series: [topSums(["peer", "direction"], rate("weft_peer_bytes_total", scope.fabric))],
            unit: shared.PAYLOAD_RATE,
          }),
        ],
        [shared.pods(scope)],
      ],
    },
    {
      title: "Latency",
      lines: [
        shared.neighbours(scope, []),
        [
          shared.latency(scope, "99th percentile", 0.99, ["fabric", "domain", "transport"]),
          shared.latencyDistribution(scope),
          shared.roundTrips(scope, ["peer", "transport"]),
        ],
        shared.congestion(scope, ["fabric", "peer"]),
      ],
    },
    sections.errors(scope, ["fabric"]),
    {
      title: "Back-pressure",
      lines: [
        [
          shared.backpressure("weft_domain_backpressure_total", scope.domain, ["fabric", "domain"]),
          shared.heldBack(scope, ["fabric", "domain"]),
          fullLinks,
        ],
        [poller, pollerLoads],
        [shared.stalls(scope)],
      ],
    },
    sections.retransmissions(scope, []),
    sections.quotas(scope, ["fabric"], memory),
    {
      title: "Transport",
      lines: [[shared.transports(scope), readFallbacks], [shared.connections(scope)]],
    },
    { title: "EFA devices", lines: [[reads, railFailures, deviceTrouble]] },
    { title: "Control plane", lines: [[calls, programs]] },
  ],
});
