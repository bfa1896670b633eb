import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { after } from "node:test";
import { setTimeout } from "node:timers/promises";

/** Workers run compiled code, so these tests use the package as it is built. */
export const BUILT = new URL("../../../dist/index.js", import.meta.url).href;
export const { startServer, connect, StatusError } = await import(BUILT);

const root = realpathSync(mkdtempSync(join(tmpdir(), "despina-test-")));
after(() => rmSync(root, { recursive: true, force: true }));

export function write(folder, files) {
  for (const [path, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, path)), { recursive: true });
    writeFileSync(join(folder, path), text);
  }
  return folder;
}

/** Outside the checkout, so that no package is within reach. Its name needs escaping in a URL. */
export const folderOf = (files) => write(mkdtempSync(join(root, "a #é% folder-")), files);

/** A model.ts that takes the text `x` and gives the text `y`. Its body starts on line 3. */
export const textModel = (body, top = "") => `import { defineModel, StatusError } from "despina"; ${top}
export default defineModel({ inputs: { x: { datatype: "STRING", dims: [-1] } }, outputs: { y: { datatype: "STRING", dims: [-1] } },
${body}
});`;

/** A server that has loaded nothing, and whose log goes to a file. */
export async function emptyServer(options = {}) {
  const repository = folderOf({});
  const logFile = join(folderOf({}), "log");
  const flags = [`--log-file=${logFile}`, "--log-info=true", ...(options.flags ?? [])];
  const server = await startServer({ repository, models: [], ...options, flags });
  return {
    server,
    repository,
    log: () => readFileSync(logFile, "utf8"),
    load: (name, files) => {
      write(join(repository, name), typeof files === "string" ? { "1/model.ts": files } : files);
      return server.load(name);
    },
    say: async (model, x, options) => (await server.infer(model, { x }, options)).outputs.y.data[0],
  };
}

export async function until(condition) {
  for (const deadline = Date.now() + 30_000; !(await condition()); await setTimeout(10)) {
    if (Date.now() > deadline) throw new Error(`never true: ${condition}`);
  }
}

export async function collect(responses) {
  const all = [];
  for await (const response of responses) all.push(response);
  return all;
}

/** A zombie has ended, whoever is to reap it. */
export function isAlive(pid) {
  try {
    process.kill(pid, 0);
    return process.platform !== "linux" || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, "utf8"));
  } catch {
    return false;
  }
}
