// The sections that more than one dashboard has. `by` is the labels that divide their lines.
import type { Section } from "./page";
import type { Panel } from "./panels";
import type { Scope } from "./promql";
import * as shared from "./shared";

export function errors(scope: Scope, by: string[]): Section {
  return {
    title: "Errors",
    lines: [[shared.errorsByCause(scope, by), shared.refusals(scope, by)]],
  };
}

export function retransmissions(scope: Scope, by: string[]): Section {
  return {
    title: "Retransmissions",
    lines: [
      [
        shared.retransmissions(scope, [...by, "peer"]),
        shared.deviceRetransmissions(scope, [...by, "device"]),
      ],
    ],
  };
}

export function quotas(scope: Scope, by: string[], ...more: Panel[]): Section {
  return {
    title: "Quotas",
    lines: [[shared.quotas(scope, by), shared.throttling(scope, by), ...more]],
  };
}
