import assert from "node:assert/strict";
import {
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  rmSync,
  statSync,
  watch,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { gunzipSync, gzipSync } from "node:zlib";
import { Header } from "tar";
import { unpack } from "./unpack.ts";

function archiveOf(entries) {
  const blocks = entries.flatMap(({ text = "", ...fields }) => {
    const header = Buffer.alloc(512);
    new Header({ type: "File", mode: 0o755, size: text.length, mtime: new Date(0), ...fields }).encode(
      header,
    );
    return [header, Buffer.from(text.padEnd(512 * Math.ceil(text.length / 512), "\0"))];
  });
  return gzipSync(Buffer.concat([...blocks, Buffer.alloc(1024)]));
}

const link = (path, linkpath) => ({ type: "SymbolicLink", path, linkpath });

function place(t) {
  const root = mkdtempSync(join(tmpdir(), "despina-test-"));
  t.after(() => rmSync(root, { recursive: true }));
  const [inside, outside, file] = ["inside", "outside", "env.tar.gz"].map((name) => join(root, name));
  for (const folder of [inside, outside]) mkdirSync(folder);
  const run = (archive, abort = new AbortController().signal) => {
    writeFileSync(file, archive);
    return unpack(file, inside, abort);
  };
  return { inside, outside, run };
}

test("files keep their modes, and links may point anywhere", async (t) => {
  const { inside, outside, run } = place(t);
  await run(
    archiveOf([
      link("./bin/python", outside),
      link("lib64", "lib"),
      { path: "lib/tool", text: "hello" },
      { type: "Link", path: "lib/twin", linkpath: "lib/tool" },
    ]),
  );
  assert.equal(readlinkSync(join(inside, "bin/python")), outside);
  assert.equal(readFileSync(join(inside, "lib64/twin"), "utf8"), "hello");
  assert.ok(statSync(join(inside, "lib/tool")).mode & 0o100);
});

for (const [fault, entries, message] of [
  ["climbs out", () => [{ path: "a/../../outside/file" }], /Path contains '\.\.'/],
  ["has an absolute path", (outside) => [{ path: join(outside, "file") }], /Path is absolute/],
  [
    "has a hard link that climbs out",
    () => [{ type: "Link", path: "a", linkpath: "../env.tar.gz" }],
    /'\.\.'/,
  ],
  ["writes a file through a link", (outside) => [link("a", outside), { path: "a/file" }], /through a link/],
  ["makes a link through a link", (outside) => [link("a", outside), link("a/b/c", "x")], /through a link/],
]) {
  test(`an archive that ${fault} is refused, and writes nothing outside`, async (t) => {
    const { outside, run } = place(t);
    await assert.rejects(run(archiveOf(entries(outside))), message);
    assert.deepEqual(readdirSync(outside), []);
  });
}

test("an archive that is cut short is refused", async (t) => {
  const text = Array.from({ length: 50_000 }, (_, index) => index).join();
  const archive = archiveOf([{ path: "file", text }]);
  await assert.rejects(place(t).run(archive.subarray(0, archive.length / 2)), /unexpected end/);
});

test("an archive need not be compressed, but must hold something", async (t) => {
  const { inside, run } = place(t);
  await run(gunzipSync(archiveOf([{ path: "file", text: "hello" }])));
  assert.equal(readFileSync(join(inside, "file"), "utf8"), "hello");
  await assert.rejects(run(""), /Unrecognized archive format/);
});

test("an abort stops in the middle of a file", async (t) => {
  const { inside, run } = place(t);
  const [stop, size] = [new AbortController(), 32 * 2 ** 20];
  const watcher = watch(inside, () => stop.abort(new Error("enough")));
  t.after(() => watcher.close());
  await assert.rejects(run(archiveOf([{ path: "file", text: "x".repeat(size) }]), stop.signal), /enough/);
  assert.ok(statSync(join(inside, "file")).size < size);
});
