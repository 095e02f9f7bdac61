// Pieces of queries.
import type { Series } from "./panels";

/** The label matchers that a dashboard's variables give, for each level of series. */
export interface Scope {
  node: string;
  fabric: string;
  domain: string;
  endpoint: string;
}

export const JOB = 'job="weft"';

/** Counting only these, a message counts once and not at both its ends. */
export const STARTED = 'op=~"send|read|write|atomic|fetch_atomic"';
export const OUTGOING = 'op=~"send|write|remote_read"';
export const INCOMING = 'op=~"receive|read|remote_write"';

/** Keeps a graph readable in a large fleet. */
const MOST_SERIES = 15;

export function select(metric: string, ...matchers: string[]): string {
  return `${metric}{${matchers.join(", ")}}`;
}

export function rate(metric: string, ...matchers: string[]): string {
  return `rate(${select(metric, ...matchers)}[$__rate_interval])`;
}

function aggregate(operator: string, labels: string[], expr: string): string {
  return `${operator}${labels.length === 0 ? "" : ` by (${labels.join(", ")}) `}(${expr})`;
}

export function sum(labels: string[], expr: string): string {
  return aggregate("sum", labels, expr);
}

export function max(labels: string[], expr: string): string {
  return aggregate("max", labels, expr);
}

/** Has no value, in place of NaN, where the whole is 0. */
export function share(labels: string[], part: string, whole: string): string {
  return `${sum(labels, part)} / (${sum(labels, whole)} > 0)`;
}

export function quantile(q: number, labels: string[], buckets: string): string {
  return `histogram_quantile(${q}, ${sum(["le", ...labels], buckets)})`;
}

/** One line for each combination of `labels`, which `expr` is grouped by. */
export function lines(labels: string[], expr: string, prefix = ""): Series {
  return { expr, legend: [prefix, ...labels.map((label) => `{{${label}}}`)].join(" ").trim() };
}

/** The same, for only the largest and none that is 0. */
export function top(labels: string[], expr: string, prefix = ""): Series {
  return lines(labels, `topk(${MOST_SERIES}, (${expr}) > 0)`, prefix);
}

export function topSums(labels: string[], expr: string, prefix = ""): Series {
  return top(labels, sum(labels, expr), prefix);
}
