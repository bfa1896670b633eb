import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { test } from "node:test";
import { FAMILIES } from "./families.ts";
import { GPU_FAMILIES } from "./gpus.ts";
import { TOKEN_METRICS } from "./token-families.ts";

test("docs/operations/observability.md has a row for every family, and for no other", () => {
  const docs = readFileSync(new URL("../../docs/operations/observability.md", import.meta.url), "utf8");
  const rows = docs.matchAll(/^\| `((?:nv|despina)_\w+)` \| (\w+) \|/gm);
  const latencies = docs.matchAll(/^\| `(nv_\w+)` \| `(nv_\w+)` \|/gm);
  assert.deepEqual(
    [
      ...Array.from(rows, ([, name, kind]) => `${name} ${kind}`),
      ...[...latencies].flatMap(([, counter, summary]) => [`${counter} counter`, `${summary} summary`]),
    ].sort(),
    [...Object.values(FAMILIES), ...Object.values(GPU_FAMILIES), ...Object.values(TOKEN_METRICS)]
      .map(({ name, kind }) => `${name} ${kind}`)
      .sort(),
  );
});
