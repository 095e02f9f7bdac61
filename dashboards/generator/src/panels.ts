// The few kinds of panel that the dashboards are made of, so that all look and behave alike.
import type { Builder } from "@grafana/grafana-foundation-sdk/cog";
import * as common from "@grafana/grafana-foundation-sdk/common";
import * as dashboard from "@grafana/grafana-foundation-sdk/dashboard";
import * as heatmap from "@grafana/grafana-foundation-sdk/heatmap";
import * as prometheus from "@grafana/grafana-foundation-sdk/prometheus";
import * as stat from "@grafana/grafana-foundation-sdk/stat";
import * as table from "@grafana/grafana-foundation-sdk/table";
import * as timeseries from "@grafana/grafana-foundation-sdk/timeseries";
import * as units from "@grafana/grafana-foundation-sdk/units";

import { type Drill, drillLink } from "./links";

export const DATASOURCE = { type: "prometheus", uid: "${datasource}" };

export interface Panel extends Builder<dashboard.Panel> {
  id(id: number): this;
  span(width: number): this;
}

interface Described {
  title: string;
  description: string;
  /** What the panel says when there is nothing to show. */
  empty?: string;
}

/** From which values a number is orange and red. */
interface Levels {
  warn?: number;
  bad?: number;
}

export interface Series {
  expr: string;
  legend: string;
}

function target(expr: string, index: number): prometheus.DataqueryBuilder {
  return new prometheus.DataqueryBuilder().datasource(DATASOURCE).refId(refId(index)).expr(expr);
}

function refId(index: number): string {
  return String.fromCharCode("A".charCodeAt(0) + index);
}

function thresholds({ warn, bad }: Levels): dashboard.ThresholdsConfigBuilder {
  const judged = warn !== undefined || bad !== undefined;
  const steps: dashboard.Threshold[] = [{ value: null, color: judged ? "green" : "text" }];
  if (warn !== undefined) steps.push({ value: warn, color: "orange" });
  if (bad !== undefined) steps.push({ value: bad, color: "red" });
  return new dashboard.ThresholdsConfigBuilder()
    .mode(dashboard.ThresholdsMode.Absolute)
    .steps(steps);
}

/** One number, as it is now. */
export function figure(options: Described & Levels & { expr: string; unit?: string }): Panel {
  return new stat.PanelBuilder()
    .title(options.title)
    .description(options.description)
    .datasource(DATASOURCE)
    .height(4)
    .withTarget(target(options.expr, 0).instant())
    .unit(options.unit ?? units.Short)
    .noValue(options.empty ?? "None")
    .thresholds(thresholds(options))
    .colorScheme(new dashboard.FieldColorBuilder().mode(dashboard.FieldColorModeId.Thresholds))
    .graphMode(common.BigValueGraphMode.None)
    .reduceOptions(new common.ReduceDataOptionsBuilder().calcs(["lastNotNull"]));
}

export interface GraphOptions extends Described {
  series: Series[];
  unit: string;
  /** For parts of a whole. */
  stacked?: boolean;
  /** For values that span orders of magnitude. */
  logarithmic?: boolean;
  /** Draws a line where an alert begins. */
  alertAt?: number;
  drill?: Drill;
}

export function graph(options: GraphOptions): Panel {
  const panel = new timeseries.PanelBuilder()
    .title(options.title)
    .description(options.description)
    .datasource(DATASOURCE)
    .height(9)
    .targets(
      options.series.map((each, i) => target(each.expr, i).range().legendFormat(each.legend)),
    )
    .unit(options.unit)
    .noValue(options.empty ?? "None")
    .fillOpacity(options.stacked ? 40 : 0)
    .legend(
      new common.VizLegendOptionsBuilder()
        .showLegend(true)
        .displayMode(common.LegendDisplayMode.Table)
        .placement(common.LegendPlacement.Bottom)
        .calcs(["mean", "max"])
        .sortBy("Max")
        .sortDesc(true),
    )
    .tooltip(
      new common.VizTooltipOptionsBuilder()
        .mode(common.TooltipDisplayMode.Multi)
        .sort(common.SortOrder.Descending),
    );
  if (options.logarithmic) {
    panel.scaleDistribution(
      new common.ScaleDistributionConfigBuilder().type(common.ScaleDistribution.Log).log(10),
    );
  } else {
    panel.min(0);
  }
  if (options.stacked) {
    panel.stacking(new common.StackingConfigBuilder().mode(common.StackingMode.Normal));
  }
  if (options.alertAt !== undefined) {
    panel
      .axisSoftMax(options.alertAt)
      .thresholds(thresholds({ bad: options.alertAt }))
      .thresholdsStyle(
        new common.GraphThresholdsStyleConfigBuilder().mode(common.GraphThresholdsStyleMode.Dashed),
      );
  }
  if (options.drill) panel.dataLinks([drillLink(options.drill, "series")]);
  return panel;
}

/** A histogram of seconds over time. `expr` gives its buckets, by `le`. */
export function distribution(options: Described & { expr: string }): Panel {
  return new heatmap.PanelBuilder()
    .title(options.title)
    .description(options.description)
    .datasource(DATASOURCE)
    .height(9)
    .maxDataPoints(120)
    .withTarget(
      target(options.expr, 0)
        .range()
        .format(prometheus.PromQueryFormat.Heatmap)
        .legendFormat("{{le}}"),
    )
    .calculate(false)
    .yAxis(
      new heatmap.YAxisConfigBuilder().unit(units.Seconds).axisPlacement(common.AxisPlacement.Left),
    )
    .tooltip(new heatmap.HeatmapTooltipBuilder().mode(common.TooltipDisplayMode.Single));
}

interface Column extends Levels {
  title: string;
  expr: string;
  unit?: string;
}

interface ListOptions extends Described {
  /** The labels that make a row. Each column's query must give exactly these. */
  labels: string[];
  /** The rows are sorted by the first, the largest on top. */
  columns: Column[];
  drills?: Drill[];
}

/** A table of how things are now. */
export function list(options: ListOptions): Panel {
  const { labels, columns } = options;
  // Grafana's names for the results of one query, and of several.
  const values = columns.map((_, i) => (columns.length === 1 ? "Value" : `Value #${refId(i)}`));
  const panel = new table.PanelBuilder()
    .title(options.title)
    .description(options.description)
    .datasource(DATASOURCE)
    .height(9)
    .targets(
      columns.map((column, i) =>
        target(column.expr, i).instant().format(prometheus.PromQueryFormat.Table),
      ),
    )
    .noValue(options.empty ?? "-")
    .filterable(true)
    .withTransformation({ id: "merge", options: {} })
    .withTransformation({
      id: "organize",
      options: {
        excludeByName: { Time: true },
        indexByName: Object.fromEntries([...labels, ...values].map((name, i) => [name, i])),
        renameByName: Object.fromEntries(values.map((name, i) => [name, columns[i].title])),
      },
    })
    .sortBy([new common.TableSortByFieldStateBuilder().displayName(columns[0].title).desc(true)]);
  for (const column of columns) {
    panel.overrideByName(column.title, [
      { id: "unit", value: column.unit ?? units.Short },
      { id: "thresholds", value: thresholds(column).build() },
      { id: "custom.cellOptions", value: { type: common.TableCellDisplayMode.ColorText } },
    ]);
  }
  for (const drill of options.drills ?? []) {
    panel.overrideByName(drill.labels[drill.labels.length - 1], [
      { id: "links", value: [drillLink(drill, "row").build()] },
    ]);
  }
  return panel;
}
