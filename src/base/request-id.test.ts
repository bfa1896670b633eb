import assert from "node:assert/strict";
import { test } from "node:test";
import { RequestIds } from "./request-id.ts";

test("made ids never repeat, within one maker or between two", () => {
  const made = [new RequestIds(), new RequestIds()].flatMap((ids) =>
    Array.from({ length: 1000 }, () => ids.idFor(undefined)),
  );
  assert.equal(new Set(made).size, 2000);
  for (const id of made) assert.match(id, /^[\da-f]{16}-[\da-f]{8}$/);
});

test("a client's id is taken whole or not at all", () => {
  const ids = new RequestIds();
  const safe = ["Root=1-6789-abc;Sampled=1", "|4bf9.a3ce_1.", "{1B4E28BA-2FA1}", "YWI+/w==", "x".repeat(128)];
  for (const id of safe) assert.equal(ids.idFor(id), id);
  for (const id of ["", "x".repeat(129), "a, b", "a\n", '"a"', "<b>", "é", "a\x1b[2J", "%0a", ["a", "b"]])
    assert.match(ids.idFor(id), /^[\da-f]{16}-[\da-f]{8}$/);
});
