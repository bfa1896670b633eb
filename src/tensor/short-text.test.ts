import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { textOf } from "./short-text.ts";

test("any range decodes as Buffer does, whatever was decoded before it", () => {
  const range = fc.oneof(fc.uint8Array({ maxLength: 40 }), fc.string({ maxLength: 3 }));
  const decodesAll = (ranges) => {
    for (const given of [...ranges, ...ranges]) {
      const inner = Buffer.from(given);
      const bytes = Buffer.concat([Buffer.from("<"), inner, Buffer.from(">")]);
      assert.equal(textOf(bytes, 1, bytes.length - 1), inner.toString());
    }
  };
  fc.assert(fc.property(fc.array(range, { minLength: 50, maxLength: 200 }), decodesAll), { seed: 1 });
});
