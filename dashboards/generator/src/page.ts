// What the three dashboards have in common: variables, links and layout.
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";

import { menu } from "./links";
import { DATASOURCE, type Panel } from "./panels";

const GRID_WIDTH = 24;

export interface Variable {
  /** Also the label that it chooses values of. */
  name: string;
  description: string;
  /** The series that have those values. */
  series: string;
  /** Exactly one value is chosen. */
  single?: boolean;
}

/** A heading, and lines of panels. The panels of a line share its width equally. */
export interface Section {
  title: string;
  lines: Panel[][];
}

interface Page {
  uid: string;
  title: string;
  description: string;
  variables: Variable[];
  sections: Section[];
}

function variable({ name, description, series, single }: Variable): dashboard.QueryVariableBuilder {
  const builder = new dashboard.QueryVariableBuilder(name)
    .label(name[0].toUpperCase() + name.slice(1))
    .description(description)
    .datasource(DATASOURCE)
    .query(`label_values(${series}, ${name})`)
    .refresh(dashboard.VariableRefresh.OnTimeRangeChanged)
    .sort(dashboard.VariableSort.NaturalAsc);
  if (single) return builder;
  // ".*" also matches series without the label, such as the endpoints that no pod has open.
  return builder
    .multi(true)
    .includeAll(true)
    .allValue(".*")
    .current({ text: "All", value: "$__all" });
}

export function page({ uid, title, description, variables, sections }: Page): dashboard.Dashboard {
  const builder = new dashboard.DashboardBuilder(title)
    .uid(uid)
    .description(description)
    .tags(["weft"])
    .time({ from: "now-1h", to: "now" })
    .refresh("30s")
    .tooltip(dashboard.DashboardCursorSync.Crosshair)
    .links(menu(uid))
    .variables([
      new dashboard.DatasourceVariableBuilder("datasource")
        .label("Data source")
        .description("The Prometheus that scrapes the gateways")
        .type("prometheus"),
      ...variables.map(variable),
    ]);
  let id = 0;
  for (const section of sections) {
    builder.withRow(new dashboard.RowBuilder(section.title).id(++id));
    for (const line of section.lines) {
      for (const panel of line) builder.withPanel(panel.id(++id).span(GRID_WIDTH / line.length));
    }
  }
  return builder.build();
}
