import assert from "node:assert/strict";
import { test } from "node:test";
import { Manifest } from "./manifest.ts";

/** From keys to their content. */
function manifestOf(contents) {
  const objects = Object.entries(contents).map(([key, etag]) => ({ key, etag, size: etag.length }));
  return new Manifest("m", objects);
}

test("a key that would leave the model's folder is refused", () => {
  for (const key of ["m/../x", "m/1/../../x", "m/..", "m/../", "m/./x", "m/a\0b", "mx/a", "/etc/x"]) {
    assert.throws(() => manifestOf({ [key]: "x" }), /is no path inside the model's folder/, key);
  }
});

test("markers are folders, and doubled slashes count once", () => {
  const { files, folders } = manifestOf({ "m/": "", "m/1": "", "m/1//..a": "x", "m/2/": "", "m//etc/b": "" });
  assert.deepEqual([...files.keys()], ["1/..a", "etc/b"]);
  assert.deepEqual([...folders], ["1", "2", "etc"]);
});

test("two keys for one path are refused", () => {
  assert.throws(() => manifestOf({ "m/a/b": "x", "m/a//b": "y" }), /same path/);
  assert.throws(() => manifestOf({ "m/a": "x", "m/a/b": "y" }), /both a file and a folder/);
});

test("a digest covers the named entries, in any order, without byproducts", () => {
  const digest = (contents) => manifestOf(contents).digestOf(["1"]);
  const first = digest({ "m/1/a": "x", "m/1/b": "y" });
  assert.equal(digest({ "m/1/b": "y", "m/1/a": "x", "m/10/a": "z", "m/1/__pycache__/a.pyc": "z" }), first);
  assert.notEqual(digest({ "m/1/a": "x", "m/1/b": "z" }), first);
  assert.notEqual(digest({ "m/1/a": "x", "m/1/c": "y" }), first);
  assert.notEqual(digest({ "m/1/a": "x" }), first);
});
