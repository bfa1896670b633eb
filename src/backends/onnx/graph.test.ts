import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import fc from "fast-check";
import { readGraph } from "./graph.ts";

const folder = mkdtempSync(join(tmpdir(), "despina-graph-"));
after(() => rmSync(folder, { recursive: true }));

/** A protobuf message of [number, value] pairs. */
function message(...fields) {
  const writer = new BinaryWriter();
  for (const [number, value] of fields) {
    if (typeof value === "number") writer.tag(number, WireType.Varint).int64(value);
    else writer.tag(number, WireType.LengthDelimited).bytes(Buffer.from(value));
  }
  return writer.finish();
}

const [FLOAT, INT64, COMPLEX] = [1, 7, 14];
const dimension = (size) => [1, message(typeof size === "string" ? [2, size] : [1, size])];
const tensor = (element, sizes) =>
  message([1, message([1, element], ...(sizes ? [[2, message(...sizes.map(dimension))]] : []))]);
const input = (name, type) => [11, message([1, name], [2, type])];
const output = (name, type) => [12, message([1, name], [2, type])];
const weights = (name, bytes) => [5, message([9, Buffer.alloc(bytes)], [8, name])];
const model = (irVersion, ...fields) => message([1, irVersion], [7, message(...fields)]);

function read(bytes, signal = new AbortController().signal) {
  writeFileSync(join(folder, "model.onnx"), bytes);
  return readGraph(join(folder, "model.onnx"), signal);
}

test("each kind of input and output is described, behind weights larger than the window", async () => {
  const { inputs, outputs } = await read(
    model(
      8,
      weights("w", 200_000),
      input("größe", tensor(FLOAT, ["batch", 3, -1])),
      input("maybe", message([9, message([1, tensor(INT64, [])])])),
      output("unranked", tensor(FLOAT)),
      output("complex", tensor(COMPLEX, [1])),
      output("sequence", message([4, message([1, tensor(FLOAT, [1])])])),
    ),
  );
  assert.deepEqual([...inputs, ...outputs].map(Object.values), [
    ["größe", "FP32", [-1, 3, -1], false],
    ["maybe", "INT64", [], true],
    ["unranked", "FP32", undefined, false],
    ["complex", undefined, [1], false],
    ["sequence", undefined, undefined, false],
  ]);
});

test("an input with an initializer is never required, and can be overridden from IR version 4", async () => {
  const fields = [input("x", tensor(FLOAT, [1])), input("w", tensor(FLOAT, [1])), weights("w", 4)];
  const names = ({ inputs, defaulted }) => [inputs, defaulted].map((specs) => specs.map(({ name }) => name));
  assert.deepEqual(names(await read(model(3, ...fields))), [["x"], []]);
  assert.deepEqual(names(await read(model(4, ...fields))), [["x"], ["w"]]);
});

const SMALL = model(8, input("x", tensor(FLOAT, ["n", 2])), output("y", tensor(FLOAT, ["n"])));

test("a file that is cut short anywhere is refused with the remedy", async () => {
  for (let length = 0; length < SMALL.length; length++) {
    await assert.rejects(read(SMALL.subarray(0, length)), /cannot be read as an ONNX model.*export it again/);
  }
});

test("a damaged file is read or refused, and nothing else", async () => {
  const damage = fc.array(fc.tuple(fc.nat(SMALL.length - 1), fc.nat(255)), { minLength: 1, maxLength: 4 });
  const property = fc.asyncProperty(damage, async (changes) => {
    const bytes = Buffer.from(SMALL);
    for (const [at, byte] of changes) bytes[at] = byte;
    const outcome = await read(bytes).catch((error) => error);
    assert.ok(Array.isArray(outcome.inputs) || outcome.code === "INVALID_ARG");
  });
  await fc.assert(property, { seed: 1 });
});

test("an abandoned load ends with its own reason", async () => {
  await assert.rejects(read(SMALL, AbortSignal.abort(new Error("shutting down"))), {
    message: "shutting down",
  });
});
