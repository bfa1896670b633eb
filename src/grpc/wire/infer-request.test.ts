import assert from "node:assert/strict";
import { test } from "node:test";
import { create, toBinary } from "@bufbuild/protobuf";
import fc from "fast-check";
import { StatusError } from "../../base/status.ts";
import { ModelInferRequestSchema } from "../../generated/grpc_service_pb.ts";
import { flatten } from "../../tensor/payload.ts";
import { packStrings } from "../../tensor/strings.ts";
import { RpcError } from "../status.ts";
import { parameterMessages, parameters, record, tensor, text } from "../testing/arbitraries.ts";
import { cuts, inPieces, SEEDED } from "../testing/pieces.ts";
import { InferRequestMessage, MAX_ENTRIES } from "./infer-request.ts";

const UNLIMITED = { reserve() {} };

const encode = (fields) => toBinary(ModelInferRequestSchema, create(ModelInferRequestSchema, fields));

function read(bytes: Uint8Array, lengths: number[] = [], allowance = UNLIMITED) {
  const message = new InferRequestMessage(false, undefined);
  message.read(inPieces(bytes, lengths));
  Array.from(message.decodeTypedContents(allowance.reserve));
  return message;
}

const requests = record({
  model: text,
  version: text,
  id: text,
  parameters,
  inputs: fc.array(record({ tensor, parameters }), { maxLength: 3 }),
  outputs: fc.array(record({ name: text, parameters }), { maxLength: 3 }),
});

const encodeRequest = ({ model, version, id, parameters, inputs, outputs }) =>
  encode({
    modelName: model,
    modelVersion: version,
    id,
    parameters: parameterMessages(parameters),
    inputs: inputs.map(({ tensor, parameters }) => ({
      ...tensor,
      shape: tensor.shape.map(BigInt),
      parameters: parameterMessages(parameters),
    })),
    outputs: outputs.map(({ name, parameters }) => ({ name, parameters: parameterMessages(parameters) })),
    rawInputContents: inputs.map(({ tensor }) => tensor.data),
  });

function contentOf({ model, version, id, parameters, inputs, outputs }: InferRequestMessage) {
  return {
    model,
    version,
    id,
    parameters,
    inputs: inputs.map(({ name, datatype, shape, data, parameters = new Map() }) => ({
      tensor: { name, datatype, shape, data: flatten(data) },
      parameters,
    })),
    outputs: outputs.map(({ name, parameters = new Map() }) => ({ name, parameters })),
  };
}

test("any request of the generated code is read back, however it is cut up", () => {
  fc.assert(
    fc.property(requests, cuts, (request, lengths) => {
      const found = contentOf(read(encodeRequest(request), lengths));
      assert.deepEqual(found, request);
    }),
    SEEDED,
  );
});

const whole = (bits: number, signed: boolean) =>
  signed
    ? fc.integer({ min: -(2 ** (bits - 1)), max: 2 ** (bits - 1) - 1 })
    : fc.integer({ min: 0, max: 2 ** bits - 1 });

const TYPED = [
  ["BOOL", "boolContents", fc.boolean(), Uint8Array],
  ["INT8", "intContents", whole(8, true), Int8Array],
  ["INT16", "intContents", whole(16, true), Int16Array],
  ["INT32", "intContents", whole(32, true), Int32Array],
  ["INT64", "int64Contents", fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n), BigInt64Array],
  ["UINT8", "uintContents", whole(8, false), Uint8Array],
  ["UINT16", "uintContents", whole(16, false), Uint16Array],
  ["UINT32", "uintContents", whole(32, false), Uint32Array],
  ["UINT64", "uint64Contents", fc.bigInt(0n, 2n ** 64n - 1n), BigUint64Array],
  ["FP32", "fp32Contents", fc.float({ noNaN: true }), Float32Array],
  ["FP64", "fp64Contents", fc.double({ noNaN: true }), Float64Array],
  ["BYTES", "bytesContents", fc.uint8Array(), undefined],
] as const;

const typed = (datatype, count, contents) =>
  encode({ inputs: [{ name: "X", datatype, shape: [BigInt(count)], contents }] });

for (const [datatype, field, element, ArrayType] of TYPED) {
  test(`${datatype} contents become the raw tensor`, () => {
    fc.assert(
      fc.property(fc.array(element), cuts, (values, lengths) => {
        const [input] = read(typed(datatype, values.length, { [field]: values }), lengths).inputs;
        const raw = ArrayType ? Buffer.from(ArrayType.from(values).buffer) : packStrings(values);
        assert.deepEqual(flatten(input.data), raw);
      }),
      { ...SEEDED, numRuns: 50 },
    );
  });
}

test("damaged bytes are refused with a status, or read alike whole and in pieces", () => {
  const typedRequests = fc.oneof(
    ...TYPED.map(([datatype, field, element]) =>
      fc.array(element).map((values) => typed(datatype, values.length, { [field]: values })),
    ),
  );
  const sources = fc.oneof(requests.map(encodeRequest), typedRequests, fc.uint8Array({ size: "medium" }));
  const damage = fc.array(fc.tuple(fc.nat(200), fc.nat(255)), { maxLength: 3 });
  const outcomes = { read: 0, refused: 0 };
  fc.assert(
    fc.property(sources, damage, cuts, (source, changes, lengths) => {
      const bytes = Uint8Array.from(source);
      for (const [at, byte] of changes) bytes[at % bytes.length] = byte;
      let ours: InferRequestMessage;
      try {
        ours = read(bytes, lengths);
      } catch (error) {
        assert.ok(error instanceof RpcError || error instanceof StatusError, String(error));
        outcomes.refused += 1;
        return;
      }
      outcomes.read += 1;
      assert.deepEqual(contentOf(ours), contentOf(read(bytes)));
    }),
    { ...SEEDED, numRuns: 2000 },
  );
  assert.ok(outcomes.read > 100 && outcomes.refused > 100, JSON.stringify(outcomes));
});

const sized = (field: number, ...content: number[]) => [field * 8 + 2, content.length, ...content];

test("unpacked lists, contents in parts and unknown fields are read as protobuf says", () => {
  const unknown = [15 * 8, 1, ...sized(14, 1, 2), 13 * 8 + 5, 0, 0, 0, 0, 12 * 8 + 1, ...Array(8).fill(0)];
  const shape = [3 * 8, 1, 3 * 8, 3];
  const contents = [...sized(5, 2 * 8, 7, ...unknown), ...sized(5, ...sized(2, 8, 9))];
  const input = sized(5, ...sized(2, ...Buffer.from("INT8")), ...shape, ...contents, ...unknown);
  const [found] = read(Uint8Array.from([...unknown, ...input])).inputs;
  assert.deepEqual(
    [found.shape, [...flatten(found.data)]],
    [
      [1, 3],
      [7, 8, 9],
    ],
  );
});

test("an input in shared memory takes no entry of the raw contents", () => {
  const region = parameterMessages([["shared_memory_region", "r"]]);
  const inputs = [{ datatype: "INT8", parameters: region }, { datatype: "INT8" }];
  const found = read(encode({ inputs, rawInputContents: [Uint8Array.of(7)] })).inputs;
  assert.deepEqual(
    found.map(({ data }) => [...flatten(data)]),
    [[], [7]],
  );
});

test("the size that typed contents grow to is reserved first", () => {
  const asked = [];
  read(typed("INT64", 3, { int64Contents: [1n, 2n, 3n] }), [], {
    reserve: (bytes) => void asked.push(bytes),
  });
  assert.deepEqual(asked, [24]);
});

const X = { name: "X", datatype: "INT8" };
const BAD: [string, Uint8Array, RegExp][] = [
  [
    "an unknown datatype",
    encode({ inputs: [{ ...X, datatype: "FLOAT" }] }),
    /'X' has invalid datatype 'FLOAT'/,
  ],
  ["a negative dimension", encode({ inputs: [{ ...X, shape: [-1n] }] }), /'X' has -1 in its shape/],
  ["a huge dimension", encode({ inputs: [{ ...X, shape: [2n ** 62n] }] }), /in its shape/],
  ["too many dimensions", encode({ inputs: [{ ...X, shape: Array(33).fill(1n) }] }), /more than 32/],
  ["an input without data", encode({ inputs: [X] }), /unable to find data for input tensor 'X'/],
  ["data without an input", encode({ rawInputContents: [Uint8Array.of(1)] }), /only 0 inputs/],
  ["a parameter without a value", encode({ parameters: { p: {} } }), /'p' parameter: it has no value/],
  ["too many entries", encode({ outputs: Array(MAX_ENTRIES + 1).fill({}) }), /at most 16384/],
  ["contents of the wrong length", typed("INT8", 2 ** 40, { intContents: [1] }), /contents of size 1/],
  ["contents in the wrong field", typed("FP16", 1, { fp32Contents: [1] }), /Use raw_input_contents/],
  ["a value out of range", typed("INT8", 1, { intContents: [128] }), /holds 128, but INT8/],
];

for (const [name, bytes, message] of BAD) {
  test(`${name} is an invalid argument`, () =>
    assert.throws(() => read(bytes), { code: "INVALID_ARG", message }));
}

test("a string that is not UTF-8 is no protobuf", () => {
  assert.throws(() => read(Uint8Array.from(sized(1, 0xff))), { code: "INTERNAL", message: /not UTF-8/ });
});
