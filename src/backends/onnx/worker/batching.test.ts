import assert from "node:assert/strict";
import { test } from "node:test";
import { flatten } from "../../../tensor/payload.ts";
import { packStrings, unpackStrings } from "../../../tensor/strings.ts";
import { mergeInputs } from "./merge.ts";
import { OnnxRuntime } from "./runtime.ts";
import { OutputSplitter } from "./split.ts";

const PLAN = {
  dataSized: [],
  ragged: [],
  scalarInputs: [],
  scalarOutputs: [],
  batchInputs: [],
  scattered: [],
};

const ints = (name, shape, ...numbers) => ({
  name,
  datatype: "INT32",
  shape,
  data: Buffer.from(Int32Array.from(numbers).buffer),
});
const shown = ({ shape, data }) => [shape, [...new Int32Array(Uint8Array.from(flatten(data)).buffer)]];
const request = (shape, ...numbers) => ({ inputs: [ints("X", shape, ...numbers)], outputs: ["Y"] });
const UNEVEN = [request([1, 3], 1, 2, 3), request([2, 1], 4, 5)];

test("each kind of batch input describes the requests of a ragged batch", () => {
  const expected = {
    BATCH_ELEMENT_COUNT: [[2], [3, 2]],
    BATCH_ACCUMULATED_ELEMENT_COUNT: [[2], [3, 5]],
    BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO: [[3], [0, 3, 5]],
    BATCH_MAX_ELEMENT_COUNT_AS_SHAPE: [[3], [0, 0, 0]],
    BATCH_ITEM_SHAPE: [
      [3, 1],
      [3, 1, 1],
    ],
    BATCH_ITEM_SHAPE_FLATTEN: [[3], [3, 1, 1]],
  };
  const batchInputs = Object.keys(expected).map((kind) => ({
    name: kind,
    kind,
    datatype: "INT32",
    source: "X",
  }));
  const merged = mergeInputs(UNEVEN, { ...PLAN, ragged: ["X"], batchInputs });
  assert.deepEqual(merged.map(shown), [[[5], [1, 2, 3, 4, 5]], ...Object.values(expected)]);
});

test("strings are cut by rows, and a request that did not ask for them gets none", () => {
  const words = { name: "Y", datatype: "BYTES", shape: [3, 1], data: packStrings(["long one", "", "é"]) };
  const [first, [second]] = new OutputSplitter(PLAN).split(
    [words],
    [{ ...UNEVEN[0], outputs: [] }, UNEVEN[1]],
  );
  assert.deepEqual([first, second.shape, unpackStrings(second.data).map(String)], [[], [2, 1], ["", "é"]]);
});

test("an output that does not fit the batch is an error, never another request's rows", () => {
  const short = [ints("Y", [2], 1, 2)];
  assert.throws(() => new OutputSplitter(PLAN).split(short, UNEVEN), /the batch size is 3/);
  const scattering = new OutputSplitter({ ...PLAN, scattered: [["Y", "X"]] });
  assert.throws(() => scattering.split(short, UNEVEN), /needs the 5 elements of 'X'/);
});

test("when a batch fails, only the requests that cause it do, and each is answered once", () => {
  const session = {
    run([input], _wanted, _phases, use) {
      if (shown(input)[1].some((number) => number < 0)) throw new Error("negative");
      use([{ ...input, name: "Y" }]);
    },
  };
  const answers = [];
  const batch = [1, -2, 3, 4, -5].map((number) => ({
    request: request([1], number),
    respond: ({ error, outputs }) => answers.push(error?.message ?? shown(outputs[0])[1][0]),
  }));
  let ends = 0;
  new OnnxRuntime(session, PLAN, assert.fail, () => {}).execute(batch, { executionEnds: () => ends++ });
  assert.deepEqual(answers, [1, "negative", 3, 4, "negative"]);
  assert.equal(ends, 0, "the instance must not be called free while it still has halves to run");
});
