import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { MemoryLog } from "../base/testing/memory-log.ts";
import { AskedAllowance, LEAST_TRACE_BYTES, MAX_ASKED_BYTES } from "./asked-allowance.ts";
import { MAX_HELD_CHARACTERS } from "./file-sink.ts";
import { DEFAULT_TRACE_OPTIONS } from "./options.ts";
import {
  MAX_HELD_TENSOR_BYTES,
  MAX_TRACE_TENSOR_BYTES,
  MAX_WRITTEN_TENSOR_BYTES,
  TensorAllowance,
} from "./tensor-allowance.ts";
import { MAX_ENTRIES } from "./trace-builder.ts";
import { MAX_UNWRITTEN_CHARACTERS } from "./trace-files.ts";
import { Tracer } from "./tracer.ts";

function start(t, options = {}) {
  const folder = mkdtempSync(join(tmpdir(), "despina-"));
  t.after(() => rmSync(folder, { recursive: true, force: true }));
  const log = new MemoryLog();
  const tracer = new Tracer(
    { ...DEFAULT_TRACE_OPTIONS, levels: ["TIMESTAMPS"], rate: 1, file: join(folder, "t"), ...options },
    { clock: new FakeClock(), log, modelExists: (name) => name !== "absent" },
  );
  /** Disposes the tracer, and gives what `pick` makes of each file's records. */
  async function files(pick = (records) => records.map((record) => record.request_id).join("")) {
    await tracer[Symbol.asyncDispose]();
    return Object.fromEntries(
      readdirSync(folder).map((name) => [name, pick(JSON.parse(readFileSync(join(folder, name), "utf8")))]),
    );
  }
  function send(ids, model = "m") {
    for (const id of ids) tracer.sample(model, 1, id)?.end();
  }
  return { tracer, log, folder, files, send };
}

test("a trace is written in Triton's form once it and its children have ended", async (t) => {
  const { tracer, files } = start(t);
  const root = tracer.sample('a"b', 2, "");
  const child = root.child("step", 1);
  root.mark("REQUEST_START", 1.5);
  root.end();
  root.end();
  child.mark("COMPUTE_END", 7);
  child.end();
  root.child("late", 1).end();
  tracer.sample("unfinished", 1, "");
  assert.deepEqual(await files((records) => records), {
    t: [
      { id: 1, model_name: 'a"b', model_version: 2 },
      { id: 1, timestamps: [{ name: "REQUEST_START", ns: 1500 }] },
      { id: 2, model_name: "step", model_version: 1, parent_id: 1 },
      { id: 2, timestamps: [{ name: "COMPUTE_END", ns: 7000 }] },
    ],
  });
});

for (const [rule, options, expected] of [
  ["off writes nothing", { levels: ["OFF"] }, {}],
  ["every third request is traced", { rate: 3 }, { t: "cf" }],
  [
    "files rotate, and the rest gets one of its own",
    { logFrequency: 3 },
    { "t.0": "abc", "t.1": "def", "t.2": "g" },
  ],
  ["a count that runs out fills a numbered file", { count: 2, rate: 2 }, { "t.0": "bd" }],
  ["a count that does not run out leaves its traces in the main file", { count: 9 }, { t: "abcdefg" }],
]) {
  test(rule, async (t) => {
    const { files, send } = start(t, options);
    send("abcdefg");
    assert.deepEqual(await files(), expected);
  });
}

test("a trace ends under the settings that it began with", async (t) => {
  const { tracer, files, send } = start(t, { logFrequency: 5 });
  const slow = tracer.sample("m", 1, "s");
  send("a");
  tracer.update("", { log_frequency: "0" });
  send("b");
  slow.end();
  assert.deepEqual(await files(), { "t.0": "as", t: "b" });
});

test("a model follows the global settings except where it has its own", async (t) => {
  const { tracer, files, send } = start(t, { levels: ["OFF"], count: 9 });
  tracer.update("own", { trace_rate: "2" });
  tracer.update("", { trace_level: ["TIMESTAMPS"], trace_count: ["-1"], trace_rate: 3n });
  send("abcd", "own");
  send("efgh");
  assert.equal(tracer.update("own", { trace_rate: null }).trace_rate, "3");
  assert.equal(tracer.update("", { trace_count: [] }).trace_count, "9");
  assert.deepEqual(await files(), { t: "bdg" });
});

test("a spent count stays spent through other changes, and reading changes nothing", async (t) => {
  const { tracer, files, send } = start(t, { count: 5, rate: 2 });
  tracer.update("own", { trace_count: "3" });
  send("ab", "own");
  send("c");
  tracer.update("", {});
  send("d");
  assert.equal(tracer.update("", { trace_rate: "7" }).trace_count, "4");
  assert.equal(tracer.get("own").trace_count, "2");
  assert.deepEqual(await files(), { t: "db" });
});

test("a bad change is refused whole, with its reason", (t) => {
  const { tracer } = start(t);
  const before = tracer.get("");
  for (const [change, code, message] of [
    [{ trace_rate: "often" }, "INVALID_ARG", /trace_rate/],
    [{ trace_rate: ["1", "2"] }, "INVALID_ARG", /trace_rate/],
    [{ trace_count: "-2" }, "INVALID_ARG", /trace_count/],
    [{ trace_level: ["OFF", "TIMESTAMPS"] }, "INVALID_ARG", /OFF/],
    [{ trace_level: ["ALL"] }, "INVALID_ARG", /trace_level/],
    [{ constructor: "1" }, "INVALID_ARG", /no trace setting/],
    [{ trace_file: "chosen" }, "UNSUPPORTED", /file/],
  ]) {
    for (const model of ["", "m"])
      assert.throws(() => tracer.update(model, { log_frequency: "4", ...change }), { code, message });
  }
  assert.deepEqual(tracer.get("m"), before);
  assert.deepEqual(tracer.update("", before), before);
  assert.throws(() => tracer.get("absent"), { code: "INVALID_ARG", message: /absent/ });
});

test("a file that is missing from the flags, or cannot be written, is reported once", async (t) => {
  const unnamed = start(t, { file: "" });
  assert.equal(unnamed.tracer.sample("m", 1, ""), undefined);
  assert.match(unnamed.log.lines.join(), /trace file name is not given/);

  const { tracer, log, folder, send } = start(t, { logFrequency: 1 });
  rmSync(folder, { recursive: true });
  send("abc");
  await tracer[Symbol.asyncDispose]();
  assert.equal(log.lines.length, 1);
  assert.match(log.lines[0], /traces are being lost: ENOENT/);
});

test("an endless stream makes a bounded trace that still shows its end", async (t) => {
  const { tracer, files } = start(t);
  const trace = tracer.sample("m", 1, "");
  for (let count = 0; count < 2 * MAX_ENTRIES; count++) trace.mark("GRPC_SEND_START", count);
  trace.child("step", 1).end();
  trace.mark("REQUEST_END", 0);
  trace.end();
  assert.deepEqual(await files((records) => [records.length, records.at(-1).timestamps[0].name]), {
    t: [MAX_ENTRIES + 1, "REQUEST_END"],
  });
});

test("traces that outrun the disk are cut into bounded files, then dropped", async (t) => {
  const { log, files, send } = start(t, { logFrequency: 1000 });
  send("abcdef", "m".repeat(MAX_HELD_CHARACTERS));
  assert.equal(Object.keys(await files()).length, MAX_UNWRITTEN_CHARACTERS / MAX_HELD_CHARACTERS);
  assert.match(log.lines.join(), /faster than the disk/);
});

const bytes = (name, data) => ({ name, datatype: "UINT8", shape: [data.length], data });

test("each level records only its own, and a tensor is written as it was when it was seen", async (t) => {
  const { tracer, files } = start(t);
  for (const level of ["TIMESTAMPS", "TENSORS"]) {
    assert.deepEqual(tracer.update("", { trace_level: [level] }).trace_level, [level]);
    const data = Buffer.from([1, 2]);
    const trace = tracer.sample("m", 1, "");
    trace.mark("REQUEST_START", 1);
    trace.tensors("TENSOR_QUEUE_INPUT", [bytes("X", data)]);
    data.fill(0);
    trace.end();
  }
  assert.deepEqual(await files((records) => records.filter((record) => !record.model_name)), {
    t: [
      { id: 1, timestamps: [{ name: "REQUEST_START", ns: 1000 }] },
      {
        id: 2,
        activity: "TENSOR_QUEUE_INPUT",
        tensor: { name: "X", data: "1,2", shape: "2", dtype: "UINT8" },
      },
    ],
  });
});

test("a request and its steps share one bound, past which a tensor is listed without its data", async (t) => {
  const { tracer, files } = start(t, { levels: ["TENSORS"] });
  const root = tracer.sample("m", 1, "");
  const step = root.child("step", 1);
  root.tensors("TENSOR_QUEUE_INPUT", [bytes("A", Buffer.alloc(1))]);
  step.tensors("TENSOR_QUEUE_INPUT", [
    bytes("B", Buffer.alloc(MAX_TRACE_TENSOR_BYTES)),
    bytes("C", Buffer.alloc(1)),
  ]);
  step.end();
  root.end();
  const shown = (records) =>
    records.flatMap(({ tensor }) => (tensor ? [[tensor.data, tensor.data_omitted]] : []));
  assert.deepEqual(await files(shown), {
    t: [
      ["0", undefined],
      ["", true],
      ["0", undefined],
    ],
  });
});

test("what traces hold comes back when they end, and what they have written does not", () => {
  const warnings = [];
  const allowance = new TensorAllowance((message) => warnings.push(message));
  const takeAll = () => {
    let taken = 0;
    while (allowance.take(MAX_TRACE_TENSOR_BYTES, 0)) taken += MAX_TRACE_TENSOR_BYTES;
    allowance.release(taken);
    return taken;
  };
  for (let written = 0; written < MAX_WRITTEN_TENSOR_BYTES; written += MAX_HELD_TENSOR_BYTES)
    assert.equal(takeAll(), MAX_HELD_TENSOR_BYTES);
  assert.deepEqual([takeAll(), takeAll(), warnings.length], [0, 0, 1]);
});

test("an output that ends within an element is listed without its data", async (t) => {
  const { tracer, files } = start(t, { levels: ["TENSORS"] });
  const trace = tracer.sample("m", 1, "");
  for (const datatype of ["BYTES", "INT32"])
    trace.tensors("TENSOR_BACKEND_OUTPUT", [{ ...bytes("Y", Buffer.from([9, 0, 0, 0, 1])), datatype }]);
  trace.end();
  const omitted = (records) => records.flatMap(({ tensor }) => tensor?.data_omitted ?? []);
  assert.deepEqual(await files(omitted), { t: [true, true] });
});

test("a large tensor is turned into text in later turns, which a shutdown waits for", async (t) => {
  const { tracer, files, send } = start(t, { levels: ["TENSORS"] });
  const text = 'é"😀'.repeat(100_000);
  const data = Buffer.from(`....${text}`);
  data.writeUInt32LE(data.length - 4);
  const trace = tracer.sample("m", 1, "large");
  trace.tensors("TENSOR_QUEUE_INPUT", [{ name: "X", datatype: "BYTES", shape: [1], data }]);
  trace.end();
  send(["s"]);
  const shown = (records) => records.map((each) => each.request_id ?? JSON.parse(each.tensor.data) === text);
  assert.deepEqual(await files(shown), { t: ["s", "large", true] });
});

const IDS = `${"a".repeat(32)}-${"b".repeat(16)}`;
const asking = (traceparent = `00-${IDS}-01`) => ({ arrivedUs: 0, traceHeaders: { traceparent } });

test("only a valid traceparent with the sampled flag is traced whatever the rate", async (t) => {
  const { tracer, files } = start(t, { rate: 0 });
  const sent = [
    ...[`00-${IDS}-01`, `00-${IDS}-03`, `01-${IDS}-01-more`],
    ...[`00-${IDS}-00`, `00-${IDS}-02`, `00-${IDS}-01-more`, `ff-${IDS}-01`, `00-${IDS}-011`, "01"],
    ...[`00-${IDS.replaceAll("a", "0")}-01`, `00-${IDS.replaceAll("b", "0")}-01`],
  ];
  for (const [at, each] of sent.entries()) tracer.sample("m", 1, String(at), asking(each))?.end();
  assert.deepEqual(await files(), { t: "012" });
});

test("a traceparent gets no trace in a file past the count, or at the level OFF", async (t) => {
  const { tracer, files } = start(t, { rate: 1000, count: 2 });
  for (const id of "abc") tracer.sample("m", 1, id, asking())?.end();
  assert.equal(tracer.get("").trace_count, "0");
  tracer.update("", { trace_level: ["OFF"], trace_count: "-1" });
  assert.equal(tracer.sample("m", 1, "d", asking()), undefined);
  assert.deepEqual(await files(), { "t.0": "ab" });
});

test("the traces that clients ask for are bounded, by their size and by their number", () => {
  const warnings = [];
  const [many, large] = [0, 1].map(() => new AskedAllowance((message) => warnings.push(message)));
  let granted = 0;
  for (; many.grants(asking()); granted++) many.began();
  assert.equal(granted, MAX_ASKED_BYTES / LEAST_TRACE_BYTES);
  large.began();
  large.written(MAX_ASKED_BYTES);
  assert.deepEqual([large.grants(asking()), large.grants(asking()), warnings.length], [false, false, 2]);
});
