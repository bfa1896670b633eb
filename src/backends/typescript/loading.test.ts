import assert from "node:assert/strict";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { emptyServer, folderOf, isAlive, textModel, until, write } from "../../library/testing/built.ts";

const { server, repository, log, load, say } = await emptyServer();
after(() => server.close());

const count = (text) => log().split(text).length - 1;

test("a model imports its own files, aliases, JSON and packages, each from its real place", async () => {
  const top = `import { here } from "./lib/here.js"; import { aliased } from "@lib/aliased"; import data from "./data.json";
    import old from "./old.cjs"; import { esm } from "esm"; import { cjs } from "cjs"; import { Tokenizer } from "@huggingface/tokenizers";
    enum Kind { A = "enum" }
    const late = await import(import.meta.resolve(["e", "s", "m"].join("")));
    const absent = await import("absent").catch(() => "optional");`;
  const body = `execute() { using _ = { [Symbol.dispose]() {} };
    return { y: [here, aliased, data.word, old, esm, cjs, late.esm, absent, Kind.A, typeof Tokenizer, import.meta.dirname] }; }`;
  const real = folderOf({
    "model.ts": `\ufeff${textModel(body, top).replaceAll("\n", "\r\n")}`,
    "lib/here.ts": "#!/usr/bin/env node\nexport const here: string = import.meta.filename; // no newline",
    "lib/aliased.ts": 'export const aliased = "alias";',
    "tsconfig.json": '{ "compilerOptions": { "paths": { "@lib/*": ["./lib/*"] } } }',
    "data.json": '\ufeff{ "word": "json" }',
    "old.cjs": 'module.exports = require("node:path").basename(__filename) + " " + require("cjs").cjs;',
    "node_modules/esm/package.json": '{ "type": "module", "exports": { "import": "./a b.js" } }',
    "node_modules/esm/a b.js": 'export const esm = import.meta.filename.split("/").at(-2);',
    "node_modules/cjs/index.js": 'exports.cjs = __dirname.split("/").at(-1);',
    "node_modules/despina/index.js": 'throw new Error("another copy");',
  });
  write(repository, { "imports/config.pbtxt": "" });
  symlinkSync(real, join(repository, "imports/1"));
  await server.load("imports");
  const { outputs } = await server.infer("imports", { x: "" });
  const fromPackages = ["alias", "json", "old.cjs cjs", "esm", "cjs", "esm", "optional", "enum", "function"];
  assert.deepEqual(outputs.y.data, [join(real, "lib/here.ts"), ...fromPackages, real]);
});

test("model.js and model.mjs are found without a configuration", async () => {
  for (const file of ["model.js", "model.mjs"]) {
    await load(file.slice(6), { [`1/${file}`]: textModel(`execute: () => ({ y: "${file}" })`) });
    assert.equal(await say(file.slice(6), ""), file);
  }
});

const ECHO = "execute: ({ x }) => ({ y: x })";
const REFUSALS = {
  "a syntax error": [textModel("execute( {{"), /1\/model\.ts:3:11: Expected/],
  "a missing package": [
    'import "nowhere"; import.meta.url;',
    /model\.ts:1:8: cannot find the package 'nowhere'. Install.*\n +import "nowhere"/,
  ],
  "a failure at import": [`type A = 1;\n\nthrow new Error("early");`, /Error: early\n.*1\/model\.ts:3:7/],
  "a failure in initialize": [
    textModel(`${ECHO},\ninitialize() { null!.x; }`),
    /TypeError.*\n.*model\.ts:4:/,
  ],
  "no default export": ["export const model = 1;", /export default defineModel/],
  "every mistake of a definition": [
    'export default { inputs: { x: { datatype: "float", dims: [] } }, outputs: [], finalise() {} };',
    /unknown field 'finalise'.*datatype 'float'.*dims \[\].*'outputs' must be.*exactly one of/s,
  ],
  "a metric with a bad name": [
    textModel(`${ECHO}, initialize({ metrics }) { metrics.counter("a b", ""); }`),
    /a b/,
  ],
  "a configuration that disagrees": [
    {
      "1/model.ts": textModel("*stream() {}"),
      "config.pbtxt": `model_transaction_policy { decoupled: false }
        input [{ name: "x" data_type: TYPE_FP32 dims: 1 }, { name: "z" data_type: TYPE_FP32 dims: 1 }]
        output { name: "y" data_type: TYPE_STRING dims: [2, 2] }`,
    },
    /'x' is TYPE_FP32 in config.pbtxt, but STRING.*'z' is listed.*'y' is \[2,2\].*decoupled: true/s,
  ],
};
for (const [index, [what, [files, message]]] of Object.entries(REFUSALS).entries()) {
  test(`the load names ${what}`, () => assert.rejects(load(`refused${index}`, files), { message }));
}

const mortal = (word) =>
  textModel(
    `initialize({ log, instance, parameters }) {
      setInterval(() => {}, 1000);
      return { log, child: spawn("sleep", ["600"]).pid, place: instance.name + " " + parameters.greeting };
    },
    execute({ x }, { state }) {
      if (x.data[0] === "exit") process.exit(3);
      if (x.data[0] === "stray") return new Promise(() => setTimeout(() => { throw new Error("stray"); }));
      return { y: ["${word}", String(process.pid), String(state.child), state.place] };
    },
    async finalize({ log }) { await new Promise(setImmediate); log.info("finalized %s", "${word}"); }`,
    'import { spawn } from "node:child_process";',
  );

test("a worker ignores signals, is replaced with the loaded code, and ends whole at a reload or an unload", async () => {
  const state = async () => {
    const [word, pid, child, place] = (await server.infer("mortal", { x: "" })).outputs.y.data;
    return { word, pid: Number(pid), child: Number(child), place };
  };
  const gone = ({ pid, child }) => until(() => !isAlive(pid) && !isAlive(child));
  const config = 'parameters { key: "greeting" value { string_value: "hello" } }';
  await load("mortal", { "1/model.ts": mortal("first"), "config.pbtxt": config });
  const first = await state();
  assert.equal(first.place, "mortal_0 hello");
  for (const signal of ["SIGINT", "SIGTERM"]) process.kill(first.pid, signal);
  assert.deepEqual(await state(), first);

  write(repository, { "mortal/1/model.ts": mortal("second") });
  await assert.rejects(say("mortal", "exit"), /exited with status 3/);
  await gone(first);
  await until(() => server.isReady("mortal"));
  await assert.rejects(say("mortal", "stray"), /Error: stray\n.*model\.ts:9:/);
  await until(() => server.isReady("mortal"));
  const replacement = await state();
  assert.equal(replacement.word, "first");

  await server.load("mortal");
  const reloaded = await state();
  assert.equal(reloaded.word, "second");
  await server.unload("mortal");
  await Promise.all([gone(replacement), gone(reloaded)]);
  await until(() => count("finalized first") + count("finalized second") >= 2);
  assert.deepEqual([count("finalized first"), count("finalized second")], [1, 1]);
});
