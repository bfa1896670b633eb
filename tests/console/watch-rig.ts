import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { MARKUP, MODELS, python, step, tensor, writeModels } from "./models.ts";
import { openTab, serve } from "./rig.ts";
import { EXAMPLES } from "./try-models.ts";

export const KEYS = {
  admin: "admin-".repeat(4),
  inference: "inference-".repeat(2),
  listedAdmin: "listed-admin-".repeat(2),
};

const X_TO_Y = tensor("input", "x", "FP32", 1) + tensor("output", "y", "FP32", 1);
const CONFIG = `backend: "python"\n${X_TO_Y}`;
const parameter = (key, value) => `parameters { key: "${key}" value { string_value: "${value}" } }\n`;

/** A negative x fails, and one above 100 ends its process. */
export const ECHO = python(`if inputs["x"][0] < 0:
    raise ValueError(${JSON.stringify(MARKUP)})
if inputs["x"][0] > 100:
    __import__("os")._exit(7)
return reply(y=inputs["x"])`);

const echo = { "config.pbtxt": CONFIG, "1/model.py": ECHO };
const around = (model) => ({
  "config.pbtxt": `platform: "ensemble"\n${X_TO_Y}ensemble_scheduling { ${step(model, { x: "x" }, { y: "y" })} }`,
});

const FIRST = {
  inner: echo,
  middle: around("inner"),
  outer: around("middle"),
  pair: {
    "config.pbtxt": `platform: "ensemble"\n${X_TO_Y}ensemble_scheduling {
${step("middle", { x: "x" }, { y: "half" })} ${step("model_39", { x: "half" }, { y: "y" })} }`,
  },
  grows: echo,
  twin: echo,
  broken: MODELS.broken,
  // Leaves the file `began` beside it, and answers once there is a file `go`.
  waits: {
    "config.pbtxt": CONFIG,
    "1/model.py": python(`here = __import__("pathlib").Path(__file__).parents[2]
(here / "began").touch()
while not (here / "go").exists() and not request.is_cancelled():
    time.sleep(0.01)
return reply(y=inputs["x"])`),
  },
  canary: {
    "config.pbtxt": CONFIG + parameter("despina.traffic", "1:75,2:25") + parameter("despina.shadow", "3"),
    "1/model.py": ECHO,
    "2/model.py": python(`raise ValueError("the canary is ill")`),
    "3/model.py": python(`return reply(y=inputs["x"] + 1)`),
  },
  ...Object.fromEntries(Array.from({ length: 40 }, (_, at) => [`model_${at + 1}`, echo])),
};
const SECOND = { twin: { ...echo, "config.pbtxt": CONFIG + parameter("from", "the second") } };
const LOADED = ["outer", "grows", "twin", "waits", "canary", "broken", "llm", "graph_a", "graph_b"];

/** One server with keys and two namespaces. */
export async function serveWatched() {
  const folder = mkdtempSync(join(tmpdir(), "despina-watching-"));
  const [first, second, adminKeys] = ["first", "second", "admin.keys"].map((name) => join(folder, name));
  writeModels(first, FIRST);
  writeModels(second, SECOND);
  for (const name of ["graph_a", "graph_b"]) {
    mkdirSync(join(first, name, "1"), { recursive: true });
    copyFileSync(join(EXAMPLES, "digits/1/model.onnx"), join(first, name, "1/model.onnx"));
  }
  const script = `import pathlib, sys
from kit import gguf_models
gguf_models.write_scripted(pathlib.Path(sys.argv[1]), ["Despina", " moon"])`;
  execFileSync("python3", ["-c", script, join(first, "llm/1/model.gguf")], {
    cwd: fileURLToPath(new URL("..", import.meta.url)),
  });
  writeFileSync(adminKeys, `${KEYS.admin} name=ops\n${KEYS.listedAdmin} name=team models=inner,middle\n`);
  const server = await serve(
    [],
    [
      ...[first, second].map((path) => `--model-repository=${path}`),
      ...["--model-namespacing=true", "--model-control-mode=explicit", `--admin-key-file=${adminKeys}`],
      "--exit-timeout-secs=600",
      ...LOADED.map((name) => `--load-model=${name}`),
    ],
    { DESPINA_API_KEY: KEYS.inference },
  );
  const headersOf = (key) => ({ authorization: `Bearer ${key}` });
  const send = (path, body = {}, init = {}) =>
    fetch(server.url + path, {
      method: "POST",
      body: JSON.stringify(body),
      headers: headersOf(KEYS.admin),
      ...init,
    });
  return {
    url: server.url,
    first,
    second,
    send,
    get: (path, key = KEYS.admin) => fetch(server.url + path, { headers: headersOf(key) }),
    ask: async (model, x) => (await send(`/v2/models/${model}/generate`, { x })).text(),
    load: (model) => send(`/v2/repository/models/${model}/load`),
    stop: server.stop,
    async remove() {
      writeFileSync(join(first, "go"), "");
      await server.stop();
      rmSync(folder, { recursive: true });
    },
  };
}

/** A tab that already has its key, if it is given one, and whose polls come five times as often. */
export function openHurried(t, browser, url, key, options = {}) {
  const secrets = JSON.stringify({ authorization: `Bearer ${key}` });
  async function newContext(given) {
    const context = await browser.newContext(given);
    await context.addInitScript(`{
      const later = setTimeout;
      window.setTimeout = (run, ms, ...rest) => later(run, ms / 5, ...rest);
      if (${key !== undefined}) sessionStorage["despina.headers"] ??= ${JSON.stringify(secrets)};
    }`);
    return context;
  }
  return openTab(t, { newContext }, url, options);
}
