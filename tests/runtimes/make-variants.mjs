// Makes the variants of one model as `despina tune` does, copies their files into its version 1, and prints them.
import { constants, copyFileSync } from "node:fs";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { systemClock } from "../../dist/base/clock.js";
import { configFromJson, configToJson } from "../../dist/config/json.js";
import { ENGINES, makeVariant } from "../../dist/tune/engines/table.js";
import { withThreads } from "../../dist/tune/engines/threads.js";
import { Reaper } from "../../dist/worker/reaper.js";

const given = await json(process.stdin);
const log = { error: console.error, warn: console.error, info: console.error, verbose() {} };
const reaper = new Reaper(log);
const config = configFromJson(JSON.stringify(given.config));
const input = {
  model: { directory: given.directory, version: 1, config },
  calibration: given.calibration.map((inputs) =>
    inputs.map((tensor) => ({ ...tensor, data: Buffer.from(tensor.data, "hex") })),
  ),
  scratch: (await reaper.scratchFolder()).path,
  mayInstall: false,
  tools: { clock: systemClock, log, reaper },
};
const stop = new AbortController();
process.on("SIGINT", () => stop.abort(new Error("interrupted")));
try {
  const results = {};
  const files = new Map();
  for (const engine of ENGINES.filter(({ name }) => given.engines.includes(name))) {
    const made = await makeVariant(engine, input, stop.signal);
    for (const { name, path } of made.files ?? []) files.set(name, path);
    const changed = made.configure && JSON.parse(configToJson(withThreads(made.configure(config), 1)));
    results[made.name] = { reason: made.reason, notes: made.notes, config: changed };
  }
  for (const [name, path] of files)
    copyFileSync(path, join(given.directory, "1", name), constants.COPYFILE_EXCL);
  console.log(JSON.stringify(results));
} finally {
  await reaper[Symbol.asyncDispose]();
}
