import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { StopScanner } from "./stop-scanner.ts";

test("text is held back only while it may begin a stop sequence", () => {
  const scanner = new StopScanner(["END"]);
  const passed = ["an E", "N", "E", "ND of", " it"].map((piece) => scanner.push(piece, false));
  assert.deepEqual(passed, ["an ", "", "EN", "", ""]);
});

test("however the text is split, it ends where a stop sequence is first complete", () => {
  const text = (minLength) => fc.string({ unit: fc.constantFrom("a", "b", "🌙"), minLength, maxLength: 4 });
  const property = fc.property(fc.array(text(0)), fc.array(text(1), { maxLength: 3 }), (pieces, stops) => {
    let expected = "";
    let hit = [];
    for (const character of pieces.join("")) {
      expected += character;
      hit = stops.filter((stop) => expected.endsWith(stop)).map(({ length }) => length);
      if (hit.length > 0) break;
    }
    const scanner = new StopScanner(stops);
    const passed = [...pieces.map((piece) => scanner.push(piece, false)), scanner.push("", true)];
    assert.equal(passed.join(""), expected.slice(0, expected.length - Math.max(0, ...hit)));
    assert.equal(scanner.stopped, hit.length > 0);
    assert.ok(passed.every((piece) => piece.isWellFormed()));
  });
  fc.assert(property, { numRuns: 2000 });
});
