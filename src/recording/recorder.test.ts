import assert from "node:assert/strict";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { Deferred } from "../base/deferred.ts";
import { StatusError } from "../base/status.ts";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { errorResponse, SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";
import { RecordingReader } from "./reader.ts";
import { sequencesOf } from "./record.ts";
import { MEMORY_BYTES, Recorder } from "./recorder.ts";
import { recordOf } from "./testing/records.ts";

const OPTIONS = { rate: 1000, maxBytes: 2 ** 30, models: [] };
const zeroes = (size) => [{ name: "X", datatype: "UINT8", shape: [size], data: Buffer.alloc(size) }];

function rig(t) {
  const folder = fs.mkdtempSync(join(tmpdir(), "recorder-"));
  t.after(() => fs.rmSync(folder, { recursive: true }));
  const problems = [];
  const log = { info() {}, warn: (line) => problems.push(line), error: (line) => problems.push(line) };
  const parts = { clock: new FakeClock(), log };
  const file = join(folder, "a.rec");
  return {
    folder,
    file,
    problems,
    parts,
    open: (more) => Recorder.open({ ...OPTIONS, file, ...more }, parts),
  };
}

function send(recorder, model, { size = 1, scope = "", error, ...request } = {}) {
  const record = recordOf(model, zeroes(size), [], { arrivedUs: 0, request });
  const capture = recorder.wants(model) && recorder.begin(record, scope);
  if (!capture) return;
  capture.respond(error ? errorResponse(error) : record.responses[0], 5);
  capture.finish(false, 5);
}

async function closed(recorder, file) {
  await recorder[Symbol.asyncDispose]();
  const reader = new RecordingReader(file);
  const records = [];
  for await (const record of reader) records.push(record);
  assert.equal(reader.warning, undefined);
  return records;
}

const countOf = (records, name) => records.filter(({ model }) => model === name).length;
const stepsOf = (records) =>
  sequencesOf(records).map(({ steps, whole }) => [steps.map((s) => s.request.id).join(""), whole]);

test("each model has a rate of its own, and one that was not chosen has none", async (t) => {
  const { open, file, parts } = rig(t);
  const recorder = await open({ rate: 2, models: ["busy", "quiet"] });
  for (let n = 0; n < 100; n++) send(recorder, "busy");
  parts.clock.advanceUs(3_000_000);
  for (let n = 0; n < 100; n++) send(recorder, "busy");
  send(recorder, "quiet");
  send(recorder, "other");
  const records = await closed(recorder, file);
  assert.deepEqual(
    ["busy", "quiet", "other"].map((name) => countOf(records, name)),
    [26, 1, 0],
  );
  assert.equal(recorder.tally.outcomes.get("rate"), 174);
});

test("busy models leave room in the file for a late one, and the file keeps to its size", async (t) => {
  const { open, file, problems } = rig(t);
  const recorder = await open({ maxBytes: 100_000 });
  for (let n = 0; n < 500; n++) send(recorder, `busy${n % 2}`);
  for (let n = 0; n < 10; n++) send(recorder, "late");
  for (let n = 0; n < 500; n++) send(recorder, `many${n}`);
  assert.equal(countOf(await closed(recorder, file), "late"), 10);
  assert.ok(fs.statSync(file).size <= 100_000 && fs.statSync(file).size > 99_000);
  assert.equal(problems.length, 1);
});

test("a sequence is taken from its start whatever the rate, or not at all", async (t) => {
  const { open, file, parts } = rig(t);
  const recorder = await open({ rate: 0.1 });
  send(recorder, "m", { id: "a", sequenceId: 1n, flags: SEQUENCE_START });
  send(recorder, "m", { id: "x", sequenceId: 2n, flags: SEQUENCE_START });
  send(recorder, "m", { id: "b", sequenceId: 1n });
  // The id is used again while there is no rate for a new sequence.
  send(recorder, "m", { id: "x", sequenceId: 1n, flags: SEQUENCE_START });
  parts.clock.advanceUs(100_000_000);
  for (const sequenceId of [1n, 2n]) send(recorder, "m", { id: "x", sequenceId, flags: SEQUENCE_END });
  const records = await closed(recorder, file);
  assert.deepEqual([records.length, stepsOf(records)], [2, [["ab", false]]]);
});

test("sequences with one id stay apart, and one with a refused step is cut there", async (t) => {
  const { open, file } = rig(t);
  const recorder = await open();
  const kinds = [{ sequenceId: 1n }, { sequenceId: "1" }, { sequenceId: 1n, scope: "other" }];
  for (const flags of [SEQUENCE_START, SEQUENCE_END]) {
    for (const [at, kind] of kinds.entries()) send(recorder, "m", { ...kind, id: `${at}`, flags });
  }
  send(recorder, "m", { id: "a", sequenceId: 1n, flags: SEQUENCE_START });
  send(recorder, "m", { id: "b", sequenceId: 1n, error: new StatusError("UNAVAILABLE", "full") });
  send(recorder, "m", { id: "c", sequenceId: 1n, flags: SEQUENCE_END });
  assert.deepEqual(stepsOf(await closed(recorder, file)), [
    ["00", true],
    ["11", true],
    ["22", true],
    ["a", false],
  ]);
});

test("a disk that hangs costs bounded memory, one warning and a bounded stop", async (t) => {
  const { parts, problems } = rig(t);
  const writer = { path: "a.rec", append: () => new Deferred().promise };
  const recorder = new Recorder(writer, OPTIONS, parts);
  for (let n = 0; n < 20; n++) send(recorder, "m", { size: MEMORY_BYTES / 16 });
  assert.equal(recorder.tally.outcomes.get("memory"), 7);
  assert.equal(problems.length, 1);
  const stopped = recorder[Symbol.asyncDispose]();
  parts.clock.advanceUs(5_000_000);
  await stopped;
  assert.match(problems[1], /in time/);
});

test("a write that fails stops the recording, and is logged once", async (t) => {
  const { parts, problems } = rig(t);
  const writer = {
    path: "a.rec",
    append: () => Promise.reject(new Error("ENOSPC")),
    abandon: async () => {},
  };
  const recorder = new Recorder(writer, OPTIONS, parts);
  for (let n = 0; n < 3; n++) send(recorder, "m");
  await recorder[Symbol.asyncDispose]();
  assert.deepEqual(Object.fromEntries(recorder.tally.outcomes), { recorded: 0, disk: 3 });
  assert.equal(problems.length, 1);
});

test("no earlier file is touched, no link is followed, and earlier files count against the size", async (t) => {
  const { open, file, folder } = rig(t);
  fs.writeFileSync(file, Buffer.alloc(5000, 1));
  fs.symlinkSync(join(folder, "target"), join(folder, "a.2.rec"));
  const replicas = await Promise.all([open(), open(), open()]);
  for (const recorder of replicas) send(recorder, "m");
  for (const recorder of [...replicas, await open()]) await recorder[Symbol.asyncDispose]();
  assert.deepEqual(fs.readdirSync(folder).sort(), ["a.2.rec", "a.3.rec", "a.4.rec", "a.5.rec", "a.rec"]);
  assert.deepEqual(fs.readFileSync(file), Buffer.alloc(5000, 1));
  assert.equal(fs.statSync(join(folder, "a.3.rec")).mode & 0o777, 0o600);
  await assert.rejects(open({ maxBytes: 9000 }), { code: "UNAVAILABLE", message: /Move them away/ });
  await assert.rejects(open({ file: folder }), /Name a file/);
  await assert.rejects(open({ file: join(folder, "none/a.rec") }), /folder that exists/);
});
