// The ways from one dashboard to another. Each keeps the time range and the data source.
import { DashboardLinkBuilder, DashboardLinkType } from "@grafana/grafana-foundation-sdk/dashboard";

export const UID = { fleet: "weft-fleet", node: "weft-node", tenant: "weft-tenant" } as const;
type Destination = keyof typeof UID;

const TITLES = { fleet: "Fleet", node: "Node", tenant: "Tenant" };

function url(to: Destination, parameters: string[]): string {
  return `/d/${UID[to]}?${["${datasource:queryparam}", ...parameters].join("&")}`;
}

// The node dashboard shows one node and the tenant dashboard one fabric, so neither is handed a
// selection that may be "All".
const KEPT = { fleet: ["node", "fabric"], node: ["fabric"], tenant: ["node"] };

/** The buttons at the top of a dashboard. */
export function menu(from: string): DashboardLinkBuilder[] {
  return (Object.keys(UID) as Destination[])
    .filter((to) => UID[to] !== from)
    .map((to) =>
      new DashboardLinkBuilder(TITLES[to])
        .type(DashboardLinkType.Link)
        .icon("dashboard")
        .keepTime(true)
        .url(
          url(
            to,
            KEPT[to].map((name) => `\${${name}:queryparam}`),
          ),
        ),
    );
}

/** A click on a series or a row sets the destination's variables from the labels of those names. */
export interface Drill {
  to: Destination;
  labels: string[];
}

export const TO_NODE: Drill = { to: "node", labels: ["node"] };
export const TO_TENANT: Drill = { to: "tenant", labels: ["fabric"] };
export const TO_POD: Drill = { to: "tenant", labels: ["fabric", "namespace", "pod"] };

export function drillLink(drill: Drill, from: "series" | "row"): DashboardLinkBuilder {
  const source = from === "series" ? "__field.labels" : "__data.fields";
  const variables = drill.labels.map((name) => `var-${name}=\${${source}.${name}}`);
  return new DashboardLinkBuilder(`Open this ${drill.labels.at(-1)}`).url(
    url(drill.to, ["${__url_time_range}", ...variables]),
  );
}
