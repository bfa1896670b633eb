import assert from "node:assert/strict";
import type { Registry } from "../registry.ts";

const LABEL = String.raw`[a-zA-Z_]\w*="(?:[^"\\\n]|\\["\\n])*"`;
const SAMPLE = new RegExp(String.raw`^([a-zA-Z_:][\w:]*)(\{${LABEL}(?:,${LABEL})*\})? (\S+)$`);

/** The page's values by series. Fails unless the page is well-formed, with each family in one piece. */
export async function scrape(registry: Registry): Promise<Map<string, number>> {
  const values = new Map<string, number>();
  const families: string[] = [];
  for (const line of (await registry.render()).split("\n").slice(0, -1)) {
    const [, comment, family = ""] = /^# (HELP|TYPE) (\S+) /.exec(line) ?? [];
    if (comment === "HELP") {
      assert.ok(!families.includes(family), `${family} comes twice`);
      families.push(family);
    }
    if (comment) continue;
    const [, name = "", labels = "", value] = SAMPLE.exec(line) ?? assert.fail(`not a sample: ${line}`);
    assert.match(name, new RegExp(`^${families.at(-1)}(_count|_sum|_bucket)?$`));
    assert.ok(!values.has(name + labels), `${line} comes twice`);
    values.set(name + labels, Number(value?.replace("Inf", "Infinity")));
  }
  return values;
}
