import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { BUILT, folderOf } from "../library/testing/built.ts";

const built = (path) => import(new URL(path, BUILT).href);
const { systemClock } = await built("base/clock.js");
const { Scope } = await built("base/scope.js");
const { Reaper } = await built("worker/reaper.js");
const { Budget } = await built("tune/budget.js");
const { prepare } = await built("tune/prepare.js");
const { save } = await built("tune/save.js");
const { ServerBench } = await built("tune/server-bench.js");
const { readSubject } = await built("tune/subject.js");

const MODEL = `import { defineModel } from "despina";
const one = { datatype: "FP32", dims: [1] };
export default defineModel({
  inputs: { x: { datatype: "FP32", dims: [-1] } },
  outputs: { sum: one, mean: one, random: one },
  maxBatchSize: 4,
  execute({ x }) {
    const sum = x.data.reduce((total, each) => total + each, 0);
    return { sum, mean: sum / x.data.length, random: Math.random() };
  },
});`;

test("padding is judged by the answers under load, apart from an output that never repeats", async (t) => {
  const repository = folderOf({ "m/1/model.ts": MODEL });
  const owned = new Scope();
  t.after(() => owned[Symbol.asyncDispose]());
  const log = { info() {}, warn: assert.fail };
  const tools = { clock: systemClock, log, reaper: owned.use(new Reaper(log)) };
  const budget = owned.use(new Budget(3600, t.signal));
  budget.stopAt(3600);
  const notes = [];
  const options = { shapes: new Map([["x", [[500, 900]]]]), serverFlags: [] };
  const around = { budget, tools, owned, note: (text) => notes.push(text) };
  const prepared = await prepare(await readSubject(join(repository, "m")), options, around);
  assert.match(notes.at(-1), /the values of 'random' are not checked/);
  assert.equal(prepared.spaces[0].maxBatchSize, 0);

  const bench = new ServerBench(prepared);
  const [model] = prepared.models;
  const present = [model.settings];
  assert.equal((await bench.check(present, "full")).summary, "identical");

  // The delay is so long that every request has company.
  const padded = [{ ...model.settings, paddingPercent: 90, delayUs: 300_000 }];
  await bench.load(padded, present);
  const { passes, summary, outputs } = await bench.check(padded, "quick");
  assert.equal(passes, false);
  assert.match(summary, /^output 'mean' moved/);
  assert.deepEqual(
    outputs.map(({ name, maxDistance }) => [name, maxDistance > 0]),
    [
      ["sum", false],
      ["mean", true],
    ],
  );
});

test("saving replaces an earlier result, but no other file", async () => {
  const repository = folderOf({ "m/1/theirs.onnx": "theirs", weights: "new" });
  const changes = (text, name) => [
    { model: "m", text, added: new Map([[`1/${name}`, join(repository, "weights")]]) },
  ];
  const read = (path) => readFileSync(join(repository, "m", path), "utf8");
  await save(repository, changes("# first\n", "new.onnx"));
  await save(repository, changes("# second\n", "new.onnx"));
  await assert.rejects(save(repository, changes("# third\n", "theirs.onnx")), /theirs.onnx' exists/);
  assert.match(read("configs/tuned.pbtxt"), /\n# second\n$/);
  assert.deepEqual([read("1/new.onnx"), read("1/theirs.onnx")], ["new", "theirs"]);
});
