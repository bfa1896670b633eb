// Serves examples/models on loopback. Arguments pass to the server.
import { spawn } from "node:child_process";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { parseArgs } from "node:util";
import { build, SERVER } from "./lib/build.mjs";
import { pythonEnvironment } from "./lib/python.mjs";
import { exitStatus, ROOT } from "./lib/shell.mjs";

const READY_TIMEOUT_MS = 60_000;
const SEVEN = [
  "..#####.",
  ".....##.",
  ".....#..",
  "..#####.",
  "....#...",
  "...##...",
  "...#....",
  "..##....",
];

/**
 * Where a client on this machine reaches a server that has these arguments.
 * @param {string[]} args
 * @returns {string}
 */
function httpOrigin(args) {
  const { values } = parseArgs({
    args,
    strict: false,
    options: { "http-address": { type: "string" }, "http-port": { type: "string", default: "8000" } },
  });
  const address = String(values["http-address"]).replace(/^(0\.0\.0\.0|::)$/, "127.0.0.1");
  return `http://${/^[^[]*:/.test(address) ? `[${address}]` : address}:${values["http-port"]}`;
}

/**
 * @param {string} modelUrl
 * @returns {string}
 */
function curlLine(modelUrl) {
  const data = [...SEVEN.join("")].map((cell) => (cell === "#" ? 16 : 0));
  const body = {
    inputs: [{ name: "pixels", datatype: "FP32", shape: [1, 64], data }],
    outputs: [{ name: "probabilities", parameters: { classification: 1 } }],
  };
  return `curl '${modelUrl}/infer' -d '${JSON.stringify(body)}'`;
}

/**
 * Prints a request to try once the server has started with the model, which with some flags it never does.
 * @param {string} origin
 * @returns {Promise<void>}
 */
async function suggestRequest(origin) {
  const modelUrl = `${origin}/v2/models/digits`;
  const signal = AbortSignal.timeout(READY_TIMEOUT_MS);
  /** @type {(url: string) => Promise<boolean>} */
  const answers = async (url) => {
    const response = await fetch(url, { signal }).catch(() => undefined);
    await response?.body?.cancel();
    return response?.ok === true;
  };
  while (!signal.aborted) {
    await sleep(100);
    if ((await answers(`${origin}/v2/health/ready`)) && (await answers(`${modelUrl}/ready`))) {
      console.log(`\nAsk the digits model to read a handwritten 7 (Ctrl-C stops the server):\n`);
      console.log(`${curlLine(modelUrl)}\n`);
      return;
    }
  }
}

const env = pythonEnvironment("start");
build();

const args = [
  `--model-repository=${join(ROOT, "examples/models")}`,
  ...["http", "grpc", "metrics"].map((endpoint) => `--${endpoint}-address=127.0.0.1`),
  ...process.argv.slice(2),
];
const server = spawn(process.execPath, [join(ROOT, SERVER), ...args], { env, stdio: "inherit" });
for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"])) {
  process.on(signal, () => server.kill(signal));
}
server.on("exit", (code, signal) => process.exit(exitStatus(code, signal)));
await suggestRequest(httpOrigin(args));
