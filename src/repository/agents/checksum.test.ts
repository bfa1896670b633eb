import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { verifyChecksum } from "./checksum.ts";

const digestOf = (text, algorithm = "sha256") => createHash(algorithm).update(text).digest("hex");
const [RIGHT, WRONG] = [digestOf("weights"), digestOf("other")];

function verifier(t) {
  const folder = mkdtempSync(join(tmpdir(), "despina-test-"));
  t.after(() => rmSync(folder, { recursive: true }));
  writeFileSync(join(folder, "model.onnx"), "weights");
  return (value) => verifyChecksum(folder, "SHA256:model.onnx", value);
}

test("a digest counts in the forms in which tools print it", async (t) => {
  const verify = verifier(t);
  const forms = [
    (digest) => digest.toUpperCase(),
    (digest) => ` ${digest}\n`,
    (digest) => `${digest}  model.onnx`,
    (digest) => `SHA2-256(model.onnx)= ${digest}`,
    (digest) => `oid sha256:${digest}`,
  ];
  for (const form of forms) {
    await verify(form(RIGHT));
    await assert.rejects(verify(form(WRONG)), /Mismatched SHA256 .* Restore the file/s);
  }
});

test("a value that is not one digest fails, and does not blame the file", async (t) => {
  const verify = verifier(t);
  for (const value of ["", RIGHT.slice(1), `${RIGHT}0`, digestOf("weights", "md5"), `${RIGHT} ${WRONG}`])
    await assert.rejects(verify(value), /Give one SHA256 digest, which has 64 hexadecimal digits/);
});
