import assert from "node:assert/strict";
import { mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { invalid } from "../base/status.ts";
import { BLANK_REQUEST } from "../contract/inference.ts";
import { writeRecording } from "../recording/testing/records.ts";
import { packStrings, unpackStrings } from "../tensor/strings.ts";
import { recordedRequests, splitRequests } from "./requests.ts";

const requestOf = (...texts) => ({
  ...BLANK_REQUEST,
  outputParameters: new Map(),
  inputs: [{ name: "text", datatype: "BYTES", shape: [texts.length, 1], data: packStrings(texts) }],
});
const textsOf = ({ inputs }) => unpackStrings(inputs[0].data).map(String);

const recordOf = (model, text, error) => ({
  model,
  askedVersion: "",
  answeredVersion: "1",
  protocol: "GRPC",
  streaming: false,
  arrivedUs: 1,
  durationUs: 1,
  request: requestOf(text),
  responses: [{ afterUs: 1, outputs: [], parameters: new Map(), error }],
  cancelled: false,
});

test("a recording gives each distinct request that the model answered, once", async (t) => {
  const folder = await mkdtemp(join(tmpdir(), "tune-"));
  t.after(() => rm(folder, { recursive: true }));
  const path = join(folder, "traffic.rec");
  const answered = ["a", "b", "a", "c", "b"].map((text) => recordOf("m", text));
  await writeRecording(path, [...answered, recordOf("m", "bad", invalid("no")), recordOf("other", "d")]);
  const read = (model) => recordedRequests(path, model, assert.fail, t.signal);
  assert.deepEqual((await read("m")).flatMap(textsOf).sort(), ["a", "b", "c"]);
  await assert.rejects(read("step"), /no answered request to model 'step'. It has requests to 'm', 'other'/);
});

test("no row is both calibrated on and checked", () => {
  const others = ["c", "d", "e", "f", "g"].map((text) => requestOf(text));
  const { calibration, heldOut } = splitRequests(
    [requestOf("a", "x"), requestOf("b"), requestOf("x", "y"), ...others],
    true,
  );
  assert.deepEqual(calibration.map(textsOf), [["b"]]);
  assert.equal(heldOut.length, 6);
});
