import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { encodeMessage, MAX_MESSAGE_CHARACTERS } from "./status.ts";
import { SEEDED } from "./testing/pieces.ts";

test("any text becomes a legal header that decodes to itself", () => {
  fc.assert(
    fc.property(fc.oneof(fc.string(), fc.string({ unit: "binary" })), (text) => {
      assert.match(encodeMessage(text), /^(?! )[ -~]*(?<! )$/);
      assert.equal(decodeURIComponent(encodeMessage(text)), text);
    }),
    SEEDED,
  );
});

test("a long text keeps both ends, and is never cut inside a character", () => {
  for (const filler of ["x", "é", "🌊", "%"]) {
    const encoded = encodeMessage(`cause ${filler.repeat(100_000)} remedy`);
    assert.ok(encoded.length <= MAX_MESSAGE_CHARACTERS);
    assert.match(
      decodeURIComponent(encoded),
      new RegExp(`^cause ${filler}+ \\[...\\] ${filler}+ remedy$`, "u"),
    );
  }
});
