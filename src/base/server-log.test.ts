import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { closeSync, mkdtempSync, openSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { DEFAULT_LOG_OPTIONS, ServerLog } from "./server-log.ts";

function toFile(t) {
  const folder = mkdtempSync(join(tmpdir(), "despina-"));
  const file = join(folder, "log");
  const log = new ServerLog({ ...DEFAULT_LOG_OPTIONS, file });
  t.after(() => {
    log[Symbol.dispose]();
    rmSync(folder, { recursive: true });
  });
  return { log, lines: () => readFileSync(file, "utf8").split("\n").slice(0, -1) };
}

/** A process that logs `count` kilobytes when told to, says so, and exits at once. */
function flood(count, stderr = "pipe") {
  const script = `
    import { writeSync } from "node:fs";
    import { DEFAULT_LOG_OPTIONS, ServerLog } from ${JSON.stringify(new URL("./server-log.ts", import.meta.url))};
    if (${stderr === "pipe"}) process.stderr; // Node's "pipe" is a socket, which this makes non-blocking.
    const log = new ServerLog(DEFAULT_LOG_OPTIONS);
    process.stdin.once("data", () => {
      for (let line = 0; line < ${count}; line++) log.info(line + " " + "x".repeat(1000));
      writeSync(1, "logged");
      process.exit(0);
    });`;
  return spawn(process.execPath, ["--import=tsx", "--input-type=module", "--eval", script], {
    stdio: ["pipe", "pipe", stderr],
  });
}

async function readLate(child) {
  child.stdin.end("go");
  await once(child.stdout, "data");
  return (await text(child.stderr)).split("\n").filter((line) => line.includes("despina:0]"));
}

test("each level has its switch, and each format its prefix", (t) => {
  const { log, lines } = toFile(t);
  log.verbose("hidden");
  log.warn("first");
  log.update({ info: false, warning: false, verboseLevel: 1, format: "ISO8601" });
  log.info("hidden");
  log.warn("hidden");
  log.verbose("second");
  log.error("third");
  const [first, second, third, ...rest] = lines();
  assert.match(first, /^W\d{4} \d\d:\d\d:\d\d\.\d{6} \d+ \S+:\d+\] first$/);
  assert.match(second, /^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ I \d+ \S+:\d+\] second$/);
  assert.match(third, /Z E .* third$/);
  assert.deepEqual(rest, []);
});

test("a message cannot forge an entry or steer a terminal", (t) => {
  const { log, lines } = toFile(t);
  log.info("é\t\u001b[2J\r\u0085\u2028\r\nE0101 forged\n");
  assert.deepEqual(
    lines().map((line) => line.replace(/^.*?\] /, "")),
    ["é\t\\u001b[2J\\u000d\\u0085\\u2028", "  E0101 forged"],
  );
});

test("a file that cannot be opened is named, with the flag", () => {
  const file = join(import.meta.dirname, "absent", "log");
  assert.throws(() => new ServerLog({ ...DEFAULT_LOG_OPTIONS, file }), /absent.*--log-file/);
});

test("what a full pipe has not taken is written at exit, in order", async () => {
  const numbers = (await readLate(flood(2000))).map((line) => Number(/\] (\d+) x{1000}$/.exec(line)?.[1]));
  assert.deepEqual(numbers, [...Array(2000).keys()]);
});

test("the backlog is bounded, and the log says how much was lost", async () => {
  const lines = await readLate(flood(8000));
  const lost = Number(/(\d+) log messages were lost/.exec(lines.pop())?.[1]);
  assert.equal(lines.length + lost, 8000);
});

test("a reader that has gone does no harm", async () => {
  const child = flood(10);
  child.stderr.destroy();
  child.stdin.end("go");
  assert.deepEqual(await once(child, "exit"), [0, null]);
});

test("a pipe that nobody reads holds up neither the log's caller nor the exit", {
  skip: process.platform !== "linux",
  timeout: 20_000,
}, async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "despina-"));
  execFileSync("mkfifo", [join(folder, "pipe")]);
  const pipe = openSync(join(folder, "pipe"), "r+");
  const child = flood(200, pipe);
  t.after(() => {
    child.kill("SIGKILL");
    closeSync(pipe);
    rmSync(folder, { recursive: true });
  });
  child.stdin.end("go");
  assert.deepEqual(await once(child, "exit"), [0, null]);
});
