// How the fleet's and the node's dashboards narrow their gateways: by fabric, then by pod.
import type { Variable } from "./page";
import { JOB, type Scope, select } from "./promql";

/** `nodes` is the matcher that chooses the gateways. */
export function gatewayScope(nodes: string): Scope {
  const node = `${JOB}, ${nodes}`;
  const fabric = `${node}, fabric=~"$fabric"`;
  return { node, fabric, domain: fabric, endpoint: `${fabric}, pod=~"$pod"` };
}

export function fabricAndPod(scope: Scope, fabricDescription: string): Variable[] {
  return [
    {
      name: "fabric",
      description: fabricDescription,
      series: select("weft_domain_endpoints", scope.node),
    },
    {
      name: "pod",
      description: "Narrows the panels of pods and of waiting senders",
      series: select("weft_endpoint_peers", scope.fabric),
    },
  ];
}
