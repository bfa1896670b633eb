import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { TASK_NAMES } from "../hub/choices.ts";
import { TASKS } from "../hub/tasks/table.ts";

test("a plain server loads neither the hub's code nor the packages for forms, proxies and pictures", () => {
  const loaded = new Set(["cli/main.ts", "cli/run.ts"]);
  for (const file of loaded) {
    const source = file.endsWith(".ts") ? readFileSync(new URL(`../${file}`, import.meta.url), "utf8") : "";
    for (const [, path] of source.matchAll(/^import (?!type )[^"]*"([^"]+)"/gm))
      loaded.add(path.startsWith(".") ? join(dirname(file), path) : path);
  }
  assert.ok(loaded.has("http/transport/form.ts"));
  assert.deepEqual(
    [...loaded].filter((path) => /^(hub\/|@fastify\/busboy|@huggingface\/hub|undici|sharp)/.test(path)),
    ["hub/choices.ts"],
  );
});

test("--task offers every task", () => {
  assert.deepEqual([...TASK_NAMES].sort(), TASKS.map(({ name }) => name).sort());
});
