// Writes the dashboards into ../grafana. With --check, only reports those that differ.
import { existsSync, readFileSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";

import { fleet } from "./fleet";
import { node } from "./node";
import { tenant } from "./tenant";

const directory = join(__dirname, "..", "..", "grafana");
const files = new Map(
  [fleet, node, tenant].map((each) => [`${each.uid}.json`, JSON.stringify(each, null, 2) + "\n"]),
);

function isCurrent(name: string): boolean {
  const path = join(directory, name);
  return existsSync(path) && readFileSync(path, "utf8") === files.get(name);
}

if (process.argv.includes("--check")) {
  for (const name of new Set([...files.keys(), ...readdirSync(directory)])) {
    if (isCurrent(name)) continue;
    const fix = files.has(name) ? "run ./dev dashboards" : "remove it";
    console.error(`dashboards/grafana/${name} is not what the generator makes: ${fix}`);
    process.exitCode = 1;
  }
} else {
  for (const [name, text] of files) writeFileSync(join(directory, name), text);
}
