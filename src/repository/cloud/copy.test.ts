import assert from "node:assert/strict";
import { mkdtemp, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { LocalCopy } from "./copy.ts";
import { Manifest } from "./manifest.ts";

const root = await mkdtemp(join(tmpdir(), "copy-test-"));
after(() => rm(root, { recursive: true }));

/** Each file holds its own key. */
async function copyOf(paths, others = []) {
  const objects = paths.map((path) => ({ key: `m/${path}`, etag: "same", size: path.length + 2 }));
  const copy = new LocalCopy("s3://bucket/m", await mkdtemp(join(root, "m")), new Manifest("m", objects));
  const seen = { fetched: [], running: 0, most: 0 };
  const fetch = async ({ object, file }) => {
    seen.fetched.push(object.key);
    seen.most = Math.max(seen.most, ++seen.running);
    await writeFile(file, object.key);
    seen.running -= 1;
  };
  await copy.fill({ fetch }, others, new AbortController().signal);
  return { copy, ...seen };
}

test("eight objects are downloaded at a time", async () => {
  const { fetched, most } = await copyOf(Array.from({ length: 30 }, (_, n) => `1/${n}`));
  assert.deepEqual([fetched.length, most], [30, 8]);
});

test("files that a model has rewritten or removed are downloaded again", async () => {
  const paths = ["kept", "rewritten", "removed"];
  const { copy: first } = await copyOf(paths);
  assert.ok(await first.isIntact());
  await writeFile(join(first.directory, "rewritten"), "other");
  await rm(join(first.directory, "removed"));
  assert.equal(await first.isIntact(), false);

  const { copy, fetched } = await copyOf(paths, [first]);
  assert.deepEqual(fetched.sort(), ["m/removed", "m/rewritten"]);
  for (const path of paths) assert.equal(await readFile(join(copy.directory, path), "utf8"), `m/${path}`);
  assert.ok(await copy.isIntact());
});
