// Calls the model "echo" with grpc-js: node grpc-js-client.cjs ADDRESS [CERTIFICATE]
const assert = require("node:assert/strict");
const { randomBytes } = require("node:crypto");
const { readFileSync } = require("node:fs");
const { join } = require("node:path");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const { loadSync } = require("@grpc/proto-loader");

const [address, certificate] = process.argv.slice(2);
const definition = loadSync("grpc_service.proto", { includeDirs: [join(__dirname, "../../proto")] });
const client = new (grpc.loadPackageDefinition(definition).inference.GRPCInferenceService)(
  address,
  certificate ? grpc.credentials.createSsl(readFileSync(certificate)) : grpc.credentials.createInsecure(),
  { "grpc.max_receive_message_length": -1, "grpc.enable_http_proxy": 0 },
);
const infer = promisify(client.modelInfer.bind(client));

function request(data, modelName = "echo") {
  return {
    modelName,
    inputs: [{ name: "X", datatype: "UINT8", shape: [data.length] }],
    rawInputContents: [data],
  };
}

async function main() {
  const tensors = [5_000_000, 100_000, ...Array(100).fill(16)].map((length) => randomBytes(length));
  const areEchoed = (answers) => tensors.every((data, at) => data.equals(answers[at].rawOutputContents[0]));
  assert.ok(areEchoed(await Promise.all(tensors.map((data) => infer(request(data))))));

  const stream = client.modelStreamInfer();
  for (const data of tensors) stream.write(request(data));
  stream.end();
  assert.ok(areEchoed((await stream.toArray()).map(({ inferResponse }) => inferResponse)));

  await assert.rejects(infer(request(tensors[2], "absent")), { details: /absent/ });
  client.close();
}

main();
