import assert from "node:assert/strict";
import { PassThrough } from "node:stream";
import { test } from "node:test";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { COUNT_EVERY_US, MAX_MESSAGES, RuntimeLog } from "./runtime-log.ts";

function following() {
  const [clock, stderr, lines] = [new FakeClock(), new PassThrough(), []];
  const at = (level) => [level, (message) => lines.push(`${level} ${message}`)];
  const log = new RuntimeLog("m", Object.fromEntries(["error", "warn", "info", "verbose"].map(at)), clock);
  log.follow(stderr);
  const write = async (...texts) => {
    stderr.write(texts.join(""));
    await new Promise(setImmediate);
  };
  return { clock, log, lines, write };
}

const line = (letter, text) =>
  `\x1b[0;93m2026-01-02 03:04:05.678901 [${letter}:onnxruntime:, frame.cc:87 operator[]] ${text}\x1b[m\n`;

test("a message keeps its level over all its lines, and loses its header and colours", async () => {
  const { lines, write } = following();
  await write("out of memory\n", line("W", "one [a] \ntwo"), line("F", "fatal"), line("I", "note"));
  assert.deepEqual(lines, [
    "error m: out of memory",
    "warn m: one [a] ",
    "warn m: two",
    "error m: fatal",
    "info m: note",
  ]);
});

test("repeats are counted once a period, whatever shapes they name, until they stop", async () => {
  const { clock, lines, write } = following();
  await write(...[2, 3, 4].map((rows) => line("W", `got {${rows},1}`)));
  clock.advanceUs(COUNT_EVERY_US - 1);
  assert.deepEqual(lines, ["warn m: got {2,1}"]);
  clock.advanceUs(1);
  clock.advanceUs(COUNT_EVERY_US);
  assert.deepEqual([lines.slice(1), clock.pendingTimers], [["warn m, 2 more of: got {2,1}"], 0]);
});

test("a flood of different messages is counted, at the latest when the model goes", async () => {
  const { clock, log, lines, write } = following();
  await write(...Array.from({ length: MAX_MESSAGES + 7 }, (_, index) => line("W", `unused w${index}`)));
  log[Symbol.dispose]();
  assert.deepEqual(
    [lines.slice(MAX_MESSAGES), clock.pendingTimers],
    [["warn m, 7 more of: other messages"], 0],
  );
});
