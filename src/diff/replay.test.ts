import assert from "node:assert/strict";
import { test } from "node:test";
import { StatusError } from "../base/status.ts";
import { parseTolerance } from "../compare/tolerance.ts";
import { SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";
import { recordOf } from "../recording/testing/records.ts";
import { OverLimit, Unreachable } from "../remote/channel.ts";
import { DeadlinePassed } from "../remote/remote-server.ts";
import { packStrings } from "../tensor/strings.ts";
import { Replay } from "./replay.ts";
import { reportOf } from "./report.ts";
import { runsOf } from "./runs.ts";
import { reportText } from "./text.ts";

const int = (value, name = "Y") => ({
  name,
  datatype: "INT32",
  shape: [1],
  data: Buffer.from(Int32Array.of(value).buffer),
});
const ok = (...outputs) => ({ afterUs: 1, outputs, parameters: new Map(), error: undefined });
const failed = (code, message = "no") => ({ ...ok(), error: new StatusError(code, message) });
const plain = (more) => recordOf("m", [], [int(1)], more);
const stepOf = (number, step, flags, more) =>
  plain({ sequence: { number, step }, request: { id: `${number}.${step}`, sequenceId: 7n, flags }, ...more });
const fileOf = (records) => ({
  async *[Symbol.asyncIterator]() {
    yield* records;
  },
});

async function diff(records, answer, given = {}) {
  const calls = [];
  const server = {
    protocol: "gRPC",
    address: { authority: "host:1", pathPrefix: "" },
    async infer(call, { maxResponses }) {
      calls.push(call);
      return { responses: (await answer(call)).slice(0, maxResponses), version: "1", durationUs: 5 };
    },
  };
  const options = {
    models: [],
    outputs: [],
    concurrency: 2,
    timeoutSecs: 1,
    toleranceOf: () => parseTolerance("0"),
    ...given,
  };
  const replay = new Replay(server, options);
  await replay.run(fileOf(records));
  const report = reportOf(replay, { ...options, server });
  return { ...report, calls, model: report.models[0], text: reportText(report) };
}

test("sequences come whole and in order, even when they do not fit the memory together", async () => {
  const flagsOf = (step) => [SEQUENCE_START, 0, SEQUENCE_END][step];
  const records = [0, 2, 1].flatMap((step) => [1, 2, 3].map((number) => stepOf(number, step, flagsOf(step))));
  for (const maxHeldBytes of [1, 1000, 1e6]) {
    const runs = [];
    for await (const run of runsOf(fileOf([plain(), ...records]), () => true, maxHeldBytes))
      runs.push(run.map(({ record }) => record.request.id).join());
    assert.deepEqual(runs, ["", "1.0,1.1,1.2", "2.0,2.1,2.2", "3.0,3.1,3.2"]);
  }
});

test("a cut sequence is compared up to its gap and then ended, under an id of its own", async () => {
  const records = [
    stepOf(1, 0, SEQUENCE_START),
    stepOf(1, 2, SEQUENCE_END),
    stepOf(2, 1, 0),
    stepOf(3, 0, 3),
  ];
  const { calls, model, verdict } = await diff(records, () => [ok(int(1))], { concurrency: 1 });
  assert.deepEqual(
    calls.map(({ request }) => `${request.id} ${request.flags}`),
    ["3.0 3", "1.0 1", "1.0 2"],
  );
  assert.equal(new Set([7n, ...calls.map(({ request }) => request.sequenceId)]).size, 3);
  assert.deepEqual(
    [verdict, model.compared, model.cut_sequences, model.skipped],
    ["same", 2, 1, { broken_sequence: 2 }],
  );
});

test("a model may repeat its correlation id, and one that computes with it needs the recorded one", async () => {
  const answers = (factor) => (call) => [ok(int(Number(call.request.sequenceId) * factor))];
  const recorded = (value) => [stepOf(1, 0, 3, { responses: [ok(int(value))] })];
  assert.equal((await diff(recorded(7), answers(1))).verdict, "same");
  assert.match((await diff(recorded(-7), answers(-1))).text, /--keep-sequence-ids/);
  assert.equal((await diff(recorded(-7), answers(-1), { keepSequenceIds: true })).verdict, "same");
});

test("errors and streams are compared as what they are", async () => {
  const [one, two] = [ok(int(1)), ok(int(2, "Z"))];
  for (const [responses, replayed, what, cancelled = false] of [
    [[failed("INTERNAL")], [failed("INTERNAL", "other words")]],
    [[failed("INTERNAL")], [failed("UNKNOWN")]],
    [[failed("INTERNAL")], [failed("NOT_FOUND")], "fails in another way"],
    [[failed("INTERNAL")], [one], "no longer fails"],
    [[one], [one, failed("INTERNAL")], "now fails"],
    [[], [one], "has another number of responses"],
    [[one], [one, two], "has another number of responses"],
    [[one, two], [two, one], "has other outputs in a response"],
    [[one, failed("CANCELLED")], [one, two], undefined, true],
  ]) {
    const { model } = await diff([plain({ responses, cancelled, streaming: true })], () => replayed);
    assert.deepEqual(Object.keys(model.mismatches), what ? [what] : []);
    assert.equal(model.differs, what !== undefined);
  }
});

test("it never passes having compared nothing, or having stopped early", async () => {
  const same = () => [ok(int(1))];
  const lost = () => Promise.reject(new Unreachable("UNAVAILABLE", "gone"));
  for (const [records, answer, options, why] of [
    [[], same, {}, /holds no request/],
    [[plain({ cancelled: true, responses: [] })], same, {}, /skipped 1: its client left/],
    [
      [plain(), plain({ model: "n", responses: [failed("UNAVAILABLE")] })],
      same,
      {},
      /no request to model 'n' could/,
    ],
    [[plain({ responses: [failed("INTERNAL")] })], () => [failed("INTERNAL")], {}, /no answer was compared/],
    [[plain()], same, { models: ["m", "x"] }, /no request to model 'x'. It has 'm'/],
    [[plain()], same, { outputs: ["y"] }, /names the output 'y'/],
    [[plain()], lost, {}, /stopped early: gone/],
    [[plain()], same, { fileWarning: "it is damaged", isFileDamaged: true }, /error: it is damaged/],
    [
      [plain(), plain({ model: "n", responses: [failed("UNKNOWN")] })],
      ({ model }) => (model === "m" ? same() : [failed("NOT_FOUND")]),
      {},
      /no answer was compared for model 'n'/,
    ],
    ...[
      failed("UNAVAILABLE"),
      failed("PERMISSION_DENIED"),
      failed("UNKNOWN", "Exceeds maximum queue size"),
    ].map((refusal) => [
      [plain(), plain({ request: { id: "x" } })],
      ({ request }) => (request.id ? [refusal] : same()),
      {},
      /the server refused 1 of the requests to model 'm'/,
    ]),
    [
      [plain()],
      () => [{ ...ok(), error: new OverLimit("UNKNOWN", "spent", 2000) }],
      {},
      /stopped early.*spent/,
    ],
  ]) {
    const { verdict, text } = await diff(records, answer, options);
    assert.equal(verdict, "incomplete");
    assert.match(text, why);
  }
  const late = await diff([plain()], () => Promise.reject(new DeadlinePassed("UNAVAILABLE", "")));
  assert.deepEqual([late.verdict, late.model.mismatches], ["different", { "got no answer within 1 s": 1 }]);
});

test("a response's parameters are compared as its outputs are", async () => {
  const saying = (parameters) => [{ ...ok(int(1)), parameters: new Map(Object.entries(parameters)) }];
  const recorded = { reason: "stop", score: 2, tokens: 3n, cached: false };
  const records = [plain({ responses: saying(recorded) })];
  for (const [parameters, expected] of [
    [{ ...recorded, score: 2n, sequence_id: 0n, more: 1 }, /'parameters.more' is new.*No difference/s],
    [{ ...recorded, reason: "length" }, /parameters.reason\[0\] was "stop", is "length"/],
    [{ ...recorded, score: 2.5, tokens: 4n }, /tokens\[0\] was 3, is 4.*score\[0\] was 2, is 2.5/s],
    [{ ...recorded, cached: "false" }, /'parameters.cached' is BYTES, and was BOOL/],
    [{}, /'parameters.reason' is missing/],
  ])
    assert.match((await diff(records, () => saying(parameters))).text, expected);
  const toleranceOf = (name) => parseTolerance(name === "parameters.score" ? "any" : "0");
  assert.equal(
    (await diff(records, () => saying({ ...recorded, score: 9 }), { toleranceOf })).verdict,
    "same",
  );
});

test("recorded text cannot steer the terminal or add a line", async () => {
  const evil = "\x1b[2J\x9b\u202e\r\nNo difference";
  const words = (text) => ({ name: evil, datatype: "BYTES", shape: [1], data: packStrings([text]) });
  const records = [
    recordOf(evil, [], [words(evil)], { request: { id: evil } }),
    plain({ responses: [failed("INTERNAL", evil)] }),
  ];
  const { text } = await diff(records, () => [ok(words(`${evil}!`))]);
  assert.doesNotMatch(text, /(?!\n)[\p{Cc}\u202e]|^No difference/mu);
  assert.match(text, /\\u001b\[2J/);
});
