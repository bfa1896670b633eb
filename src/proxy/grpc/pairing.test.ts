import assert from "node:assert/strict";
import { test } from "node:test";
import { Pairing } from "./pairing.ts";

/**
 * Plays a stream. ">NAME MODEL ID" is a request, and "<TEXT MODEL ID FLAG" a response, where "-" is nothing.
 * Only models named "once..." answer once. Gives what each request was recorded with, or "dropped".
 */
async function play(...script) {
  const pairing = new Pairing(async (model) => model.startsWith("once"));
  const outcomes = {};
  for (const line of script) {
    const [name, model = "", id = "", flag] = line
      .slice(1)
      .split(" ")
      .map((word) => word.replace("-", ""));
    const final = flag && flag === "final";
    if (line[0] === "<") await pairing.received({ id, model, version: "", final, answer: () => name }, 0);
    else {
      const answers = [];
      const end = (outcome) => {
        outcomes[name] ??= outcome;
      };
      const respond = (answer) => answers.push(answer);
      pairing.sent(id, model, "", {
        open: true,
        respond,
        finish: () => end(answers.join("")),
        drop: () => end("dropped"),
      });
    }
  }
  pairing.ended("well", 0);
  return outcomes;
}

test("responses go by id, by model, and for a model that answers once by order", async () => {
  assert.deepEqual(
    await play(">a many 1", ">b many 2", "<B many 2 more", "<A many 1 more", "<B many 2 more"),
    { a: "A", b: "BB" },
  );
  assert.deepEqual(
    await play(">a many", ">b once", ">c once", "<B once - final", "<A many - more", "<C once"),
    { a: "A", b: "B", c: "C" },
  );
});

test("a decoupled model's requests with one id are dropped while they overlap, even with one response each", async () => {
  const overlapping = [
    ">a many",
    ">b many",
    "<B many - final",
    ">c many",
    "<C many - final",
    "<A many - final",
  ];
  assert.deepEqual(await play(...overlapping, ">d many", "<D many - final"), {
    a: "dropped",
    b: "dropped",
    c: "dropped",
    d: "D",
  });
});

test("a request whose end was never marked takes no later one's responses", async () => {
  assert.deepEqual(await play(">a many", "<A many - more", ">b many", "<B many - more"), {
    a: "dropped",
    b: "dropped",
  });
});

test("an error that names no model goes to the only one it can be for, or else ends the pairing", async () => {
  assert.deepEqual(await play(">a once", ">b once", "<E", "<B once - final"), { a: "E", b: "B" });
  assert.deepEqual(await play(">a once1", ">b once2", "<E", ">c once1", "<A once1 - final"), {
    a: "dropped",
    b: "dropped",
    c: "dropped",
  });
});
