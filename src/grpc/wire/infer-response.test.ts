import assert from "node:assert/strict";
import { test } from "node:test";
import { create, fromBinary, toJsonString } from "@bufbuild/protobuf";
import fc from "fast-check";
import { ModelInferResponseSchema, ModelStreamInferResponseSchema } from "../../generated/grpc_service_pb.ts";
import { flatten, piecesOf, Rope } from "../../tensor/payload.ts";
import { parameterMessages, parameters, tensor, text } from "../testing/arbitraries.ts";
import { SEEDED } from "../testing/pieces.ts";
import { encodeResponse, encodeStreamResponse } from "./infer-response.ts";

const answers = fc.record({
  model: text,
  version: text,
  id: text,
  parameters,
  outputs: fc.array(tensor, { maxLength: 3 }),
});

function fieldsOf({ model, version, id, parameters, outputs }, more = []) {
  return {
    modelName: model,
    modelVersion: version,
    id,
    parameters: parameterMessages([...parameters, ...more]),
    outputs: outputs.map(({ name, datatype, shape }) => ({ name, datatype, shape: shape.map(BigInt) })),
    rawOutputContents: outputs.map(({ data }) => data),
  };
}

function assertEncodes(encoded, schema, fields) {
  const bytes = flatten(encoded);
  assert.deepEqual([bytes[0], bytes.readUInt32BE(1)], [0, bytes.length - 5]);
  const found = fromBinary(schema, bytes.subarray(5));
  assert.equal(toJsonString(schema, found), toJsonString(schema, create(schema, fields)));
}

function answerWith(data) {
  const outputs = [{ name: "Y", datatype: "UINT8" as const, shape: [data.length], data }];
  return { model: "m", version: "1", id: "", parameters: new Map(), outputs };
}

test("the generated code reads back any response", () => {
  fc.assert(
    fc.property(answers, (answer) =>
      assertEncodes(encodeResponse(answer), ModelInferResponseSchema, fieldsOf(answer)),
    ),
    SEEDED,
  );
});

test("the generated code reads back any response of a stream", () => {
  fc.assert(
    fc.property(answers, fc.boolean(), text, (answer, final, errorMessage) =>
      assertEncodes(encodeStreamResponse(answer, final, errorMessage), ModelStreamInferResponseSchema, {
        errorMessage,
        inferResponse: fieldsOf(answer, [["triton_final_response", final]]),
      }),
    ),
    SEEDED,
  );
});

test("a large output is referred to, and a small one is copied", () => {
  const large = Buffer.alloc(16 * 1024);
  assert.ok(piecesOf(encodeResponse(answerWith(large))).includes(large));
  assert.ok(!(encodeResponse(answerWith(large.subarray(1))) instanceof Rope));
});

test("half of a surrogate pair becomes a replacement character", () => {
  const answer = answerWith(Buffer.alloc(1));
  const encoded = encodeResponse({ ...answer, id: "a\ud800" });
  assertEncodes(encoded, ModelInferResponseSchema, fieldsOf({ ...answer, id: "a\ufffd" }));
});

test("a response that protobuf cannot carry is refused before anything is allocated", () => {
  const huge = new Rope(Array(2048).fill(Buffer.alloc(2 ** 20)), 2 ** 31);
  assert.throws(() => encodeResponse(answerWith(huge)), { code: "RESOURCE_EXHAUSTED", message: /2 GiB/ });
});
