import assert from "node:assert/strict";
import { test } from "node:test";
import { readSecretJson } from "./credentials-file.ts";

test("a key that is given in place of its path is not repeated", async () => {
  const key = (length) => JSON.stringify({ private_key: "secret".repeat(length) });
  for (const text of [key(1), key(300), btoa(key(300))]) {
    await assert.rejects(readSecretJson("KEY", text, ""), {
      message: "KEY is no path, and may be the secret itself. Save that in a file, and give its path.",
    });
  }
  await assert.rejects(
    readSecretJson("KEY", "/absent/key.json", ""),
    /'\/absent\/key.json', which cannot be read/,
  );
});
