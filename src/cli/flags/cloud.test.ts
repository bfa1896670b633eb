import assert from "node:assert/strict";
import { test } from "node:test";
import { parseCommandLine } from "../parse.ts";

const ROUTES = { AIP_PREDICT_ROUTE: "/p", AIP_HEALTH_ROUTE: "/h" };
const VERTEX = { ...ROUTES, AIP_MODE: "PREDICTION", AIP_STORAGE_URI: "stored", AIP_HTTP_PORT: "9" };
const OWN = "--model-repository=own";

function parse(variables, ...argv) {
  Object.assign(process.env, variables);
  try {
    return parseCommandLine(argv);
  } finally {
    for (const name of Object.keys(variables)) delete process.env[name];
  }
}

function ports({ options }) {
  return [options.repositories, options.vertexAi?.port, options.http?.port, options.grpc?.port];
}

test("Vertex AI's variables alone start its endpoint and no other, and flags win over them", () => {
  assert.deepEqual(ports(parse(VERTEX)), [["stored"], 9, undefined, undefined]);
  assert.deepEqual(ports(parse(VERTEX, "--allow-grpc", "--vertex-ai-port=7")), [
    ["stored"],
    7,
    undefined,
    8001,
  ]);
  assert.deepEqual(ports(parse(VERTEX, OWN, "--allow-vertex-ai")), [["own"], 9, undefined, undefined]);
  assert.deepEqual(ports(parse(VERTEX, "--allow-vertex-ai=false")), [["stored"], undefined, 8000, 8001]);
});

test("no cloud's variables change a command line that has its repository and asks for no endpoint", () => {
  const odd = { ...VERTEX, AIP_HTTP_PORT: "x", SAGEMAKER_TRITON_INFERENCE_TYPE: "x" };
  for (const argv of [[OWN], ["--model-store=own"], ["serve", "own"]])
    assert.deepEqual(parse(odd, ...argv).options, parse({}, ...argv).options);
  assert.match(parse(odd, OWN).notices.join(), /add --allow-vertex-ai/);
});

test("a bad variable or a port that is not free to take is named", () => {
  for (const [variables, flags, message] of [
    [{ AIP_HEALTH_ROUTE: "/h" }, ["--allow-vertex-ai"], /AIP_PREDICT_ROUTE is not defined/],
    [{ ...ROUTES, AIP_HEALTH_ROUTE: "h" }, ["--allow-vertex-ai"], /AIP_HEALTH_ROUTE is no path/],
    [{ ...ROUTES, AIP_HTTP_PORT: "x" }, ["--allow-vertex-ai"], /Invalid AIP_HTTP_PORT/],
    [ROUTES, ["--allow-vertex-ai", "--allow-sagemaker"], /--sagemaker-port or --vertex-ai-port/],
    [
      { SAGEMAKER_TRITON_INFERENCE_TYPE: "x" },
      ["--allow-sagemaker"],
      /Invalid SAGEMAKER_TRITON_INFERENCE_TYPE/,
    ],
    [{}, ["--allow-sagemaker", "--sagemaker-safe-port-range=8001-9000"], /HTTP requests at port 8000/],
  ])
    assert.throws(() => parse(variables, OWN, ...flags), message);
});

test("the clouds' ports have HTTP's address, TLS, limit and restrictions, even when HTTP is off", () => {
  const flags = ["--http-address=::1", "--http-max-input-size=9", "--http-restricted-api=inference:k=v"];
  const tls = ["--http-server-cert=c", "--http-server-key=k", "--http-root-cert=r"];
  const { http } = parse({}, OWN, ...flags, ...tls).options;
  const clouds = ["--allow-http=false", "--allow-sagemaker", "--allow-vertex-ai", "--vertex-ai-port=1"];
  const { sageMaker, vertexAi } = parse(ROUTES, OWN, ...flags, ...tls, ...clouds).options;
  for (const name of ["address", "maxInputBytes", "restrictions", "tls"])
    assert.deepEqual([sageMaker[name], vertexAi[name]], [http[name], http[name]]);
});
