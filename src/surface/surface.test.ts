/** What every later release must keep. */

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";
import { fileURLToPath } from "node:url";
import { KeyRing } from "../access/keys.ts";
import { systemClock } from "../base/clock.ts";
import { rowsOf } from "../cli/flag.ts";
import { SERVER_TOPICS } from "../cli/flags/table.ts";
import { SUBCOMMANDS, TOPICS } from "../cli/parse.ts";
import { OWN_PARAMETERS } from "../config/own-parameters.ts";
import { RPCS } from "../grpc/rpcs/table.ts";
import { httpRoutes } from "../http/frontend.ts";
import { sageMakerRoutes } from "../http/sagemaker/frontend.ts";
import { GateRefusals, gateMetrics } from "../lifecycle/gate-refusals.ts";
import { rolloutMetrics } from "../lifecycle/rollout/report.ts";
import { FAMILIES } from "../metrics/families.ts";
import { GPU_FAMILIES } from "../metrics/gpus.ts";
import { DEFAULT_METRICS_OPTIONS } from "../metrics/options.ts";
import { Registry } from "../metrics/registry.ts";
import { TOKEN_METRICS } from "../metrics/token-families.ts";
import { Tally } from "../recording/tally.ts";
import { declarationsOf, exportedNames } from "./testing/declarations.ts";
import { assertPinned } from "./testing/pin.ts";

const at = (path) => new URL(`../../${path}`, import.meta.url);
const read = (path) => readFileSync(at(path), "utf8");
const sources = readdirSync(at("src"), { recursive: true, encoding: "utf8" })
  .filter((file) => file.endsWith(".ts") && !/\.test\.ts$|\btesting\/|^generated\//.test(file))
  .map((file) => read(`src/${file}`))
  .join("\n");

test("the package's exports, and the shape of their declarations", async () => {
  const { bin, exports } = JSON.parse(read("package.json"));
  const entry = at(exports["."].types);
  const values = Object.keys(await import(at(exports["."].default).href));
  const names = exportedNames(entry);
  assertPinned("exports.txt", [
    ...Object.keys(bin).map((name) => `command ${name}`),
    ...Object.keys(exports).map((path) => `path despina${path.slice(1)}`),
    ...[...names, ...values].map((name) => `${values.includes(name) ? "value" : "type"} ${name}`),
  ]);
  assertPinned("declarations.txt", declarationsOf(entry, names));
});

test("commands and flags", () => {
  const usages = (topics) => topics.flatMap(rowsOf).map(({ usage }) => usage);
  const ofServer = (topic) => SERVER_TOPICS.includes(topic);
  assertPinned("commands.txt", [
    ...usages(TOPICS).map((usage) => `despina ${usage}`),
    ...[...SUBCOMMANDS].flatMap(([name, { syntax }]) => [
      `despina ${name} ${syntax.operands.join(" ")}`,
      ...usages(syntax.topics.filter((topic) => !ofServer(topic))).map((usage) => `despina ${name} ${usage}`),
      ...(SERVER_TOPICS.every((topic) => syntax.topics.includes(topic))
        ? [`despina ${name} [server flags]`]
        : []),
    ]),
  ]);
});

test("environment variables", () => {
  const names = sources.matchAll(
    /(?:\benv\.|")((?:DESPINA|TRITON|TRITONCACHE|HF|XDG|AWS|AZURE|GOOGLE|CLOUD|OTEL|CUDA|AIP|SAGEMAKER)_[A-Z_]+)(?![\w ]*\?\?=)\b/g,
  );
  assertPinned(
    "environment.txt",
    Array.from(names, ([, name]) => name),
  );
});

test("HTTP routes and RPCs, each with the group that restricts it", () => {
  const routes = httpRoutes({}, {}, {}).filter(({ path }) => !path.startsWith("/console/"));
  assertPinned("routes.txt", [
    ...routes.map(({ method, path, group }) => `${method} ${path} ${group}`),
    ...sageMakerRoutes({}, { modelsDirectory: "" }).map(
      ({ method, path, group }) => `SageMaker ${method} ${path} ${group}`,
    ),
    ...RPCS.map(({ path, group }) => `RPC ${path} ${group}`),
  ]);
});

test("metrics, with their labels", async () => {
  const options = {
    ...DEFAULT_METRICS_OPTIONS,
    summaryLatencies: true,
    histogramLatencies: true,
    cache: true,
  };
  const registry = new Registry(options, systemClock);
  const model = { name: "m", version: 1, namespace: "n", tags: { TAG: "t" }, cached: true, decoupled: true };
  using meter = registry.openModel(model);
  meter.forBatcher(true);
  const gpu = { uuid: "u", ...Object.fromEntries(Object.keys(GPU_FAMILIES).map((measure) => [measure, 1])) };
  const env = { DESPINA_API_KEY: `${"k".repeat(16)} name=n` };
  await using keys = await KeyRing.open({}, env, { clock: systemClock });
  const rollout = { shadow: { generation: { version: 1 }, counts: {} } };
  const shadowed = rolloutMetrics([{ ...model, serving: new Map([[1, {}]]), rollout }], new Map());
  const gate = new GateRefusals();
  gate.loading({ parameters: { [OWN_PARAMETERS.gateTolerance]: {} } });
  const page =
    (await registry.render([gpu])) +
    gateMetrics([{ ...model, gate }]) +
    shadowed +
    keys.renderMetrics() +
    new Tally().metrics();
  const kinds = new Map(Array.from(page.matchAll(/^# TYPE (\S+) (\S+)/gm), ([, name, kind]) => [name, kind]));
  const unseen = Object.values(FAMILIES).filter(({ name }) => !kinds.has(name));
  assert.deepEqual(unseen, [], "Give the model in this test what it takes to show these.");
  const series = Array.from(page.matchAll(/^(\w+)(\{.*\})? /gm), ([, name, labels = ""]) => {
    const kind = kinds.get(name) ?? kinds.get(name.replace(/_[a-z]+$/, ""));
    // The values of these are the user's. Those of the others are part of the name.
    return `${name}${labels.replace(/\b(model|version|namespace|_TAG|le|quantile|gpu_uuid|key_name)="[^"]*"/g, "$1")} ${kind}`;
  });
  // Workers report these, and tests/llama checks their labels.
  assertPinned("metrics.txt", [...series, ...Object.values(TOKEN_METRICS).map(({ name }) => name)]);
});

test("despina.* parameters, of which the source names none that the table lacks", () => {
  const known = Object.values(OWN_PARAMETERS);
  assertPinned("parameters.txt", known);
  const named = Array.from(sources.matchAll(/["'`](despina\.[a-z_.]+)/g), ([, name]) => name);
  assert.deepEqual(
    named.filter((name) => !known.some((each) => each.startsWith(name))),
    [],
  );
});

test("the names in triton_python_backend_utils", () => {
  const env = { ...process.env, PYTHONPATH: fileURLToPath(at("python")), PYTHONDONTWRITEBYTECODE: "1" };
  const script = fileURLToPath(new URL("testing/python_names.py", import.meta.url));
  assertPinned("python.txt", execFileSync("python3", [script], { env, encoding: "utf8" }).trim().split("\n"));
});
