import assert from "node:assert/strict";
import { test } from "node:test";
import { create, createFileRegistry, fromBinary } from "@bufbuild/protobuf";
import { FileDescriptorProtoSchema, FileDescriptorSetSchema } from "@bufbuild/protobuf/wkt";
import { MAX_BACKLOG_BYTES } from "../../flow/client.ts";
import { STATUS } from "../status.ts";
import { roundTrip, until } from "../testing/client.ts";
import { serve } from "../testing/serve.ts";
import { REFLECTION_METHODS } from "./reflection.ts";
import { RPCS } from "./table.ts";

const question = (kind, value) => ({ messageRequest: { case: kind, value } });
const filesOf = ({ fileDescriptorProto }) =>
  fileDescriptorProto.map((bytes) => fromBinary(FileDescriptorProtoSchema, bytes));

async function asking(t, info) {
  const call = (await serve(t)).call(info);
  return async (kind, value) => {
    const at = call.messages.length;
    call.send(question(kind, value));
    await until(() => call.messages.length > at);
    assert.equal(call.messages[at].originalRequest.messageRequest.case, kind);
    return call.messages[at].messageResponse.value;
  };
}

for (const info of REFLECTION_METHODS) {
  test(`${info.parent.typeName} describes exactly the RPCs that are served`, async (t) => {
    const ask = await asking(t, info);
    const paths = [];
    for (const { name } of (await ask("listServices", "")).service) {
      const file = filesOf(await ask("fileContainingSymbol", name)).reverse();
      const { methods } = createFileRegistry(create(FileDescriptorSetSchema, { file })).getService(name);
      paths.push(...methods.map((method) => `/${name}/${method.name}`));
    }
    assert.deepEqual(paths.sort(), RPCS.map(({ path }) => path).sort());
  });
}

test("a file is found by its name or by anything in it, and a miss leaves the stream open", async (t) => {
  const ask = await asking(t, REFLECTION_METHODS[0]);
  for (const [kind, value, expected] of [
    ["fileByFilename", "absent.proto", STATUS.NOT_FOUND],
    ["fileContainingSymbol", "inference.ModelConfig.absent", STATUS.NOT_FOUND],
    ["fileContainingExtension", { containingType: "inference.ModelConfig" }, STATUS.NOT_FOUND],
    ["allExtensionNumbersOfType", "absent", STATUS.NOT_FOUND],
    [undefined, undefined, STATUS.INVALID_ARG],
    ["fileByFilename", "health.proto", "health.proto"],
    ["fileContainingSymbol", "inference.GRPCInferenceService.ModelInfer", "grpc_service.proto"],
    ["fileContainingSymbol", "inference.ModelInferRequest.InferInputTensor.shape", "grpc_service.proto"],
    ["fileContainingSymbol", "inference.DataType", "model_config.proto"],
  ]) {
    const answer = await ask(kind, value);
    assert.equal(answer.errorCode ?? filesOf(answer)[0].name, expected, `${kind} ${value}`);
  }
  assert.deepEqual((await ask("allExtensionNumbersOfType", "inference.ModelConfig")).extensionNumber, []);
});

test("a client that asks without reading is held back, and loses no answer", async (t) => {
  const { call, session, budget } = await serve(t);
  const questions = Array(300).fill(question("fileByFilename", "grpc_service.proto"));
  const asked = call(REFLECTION_METHODS[0])
    .send(...questions)
    .end();
  asked.stream.pause();
  await until(() => budget.heldBytes > MAX_BACKLOG_BYTES / 2);
  await roundTrip(session());
  assert.ok(budget.heldBytes < 1.1 * MAX_BACKLOG_BYTES);
  asked.stream.resume();
  assert.deepEqual([await asked.code(), asked.messages.length], ["OK", 300]);
});
