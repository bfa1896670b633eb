import assert from "node:assert/strict";
import * as fs from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { checkModelName, LocalRepository } from "./repository.ts";
import { RepositoryStore } from "./store.ts";

const CONFIG = 'backend: "python" version_policy { all {} }';

/** Repositories "a" and "b", each with the same model "m" in two versions. */
function setUp(t, tracksChanges = true) {
  const root = fs.mkdtempSync(join(tmpdir(), "store-"));
  t.after(() => fs.rmSync(root, { recursive: true }));
  const at = (path, repository = "a") => join(root, repository, "m", path);
  const write = (path, text, repository = "a") => {
    fs.mkdirSync(dirname(at(path, repository)), { recursive: true });
    fs.writeFileSync(at(path, repository), text);
  };
  for (const repository of ["a", "b"]) {
    write("config.pbtxt", CONFIG, repository);
    for (const file of ["1/model.py", "2/model.py", "shared.py"]) write(file, "old", repository);
  }
  const scratch = join(root, "scratch");
  const store = new RepositoryStore(
    ["a", "b"].map((name) => new LocalRepository(join(root, name))),
    {
      ...{ autoComplete: true, configName: undefined, tracksChanges },
      scratchFolder: async () => ({
        path: scratch,
        [Symbol.asyncDispose]: async () => fs.rmSync(scratch, { recursive: true, force: true }),
      }),
    },
  );
  const read = (overrides = {}, repository = "a", abort = undefined) =>
    store.read(join(root, repository), "m", overrides, abort);
  return { root, scratch, store, at, write, read };
}

async function changedVersions(snapshot) {
  const changed = await Promise.all([1, 2].map(snapshot.hasChanged));
  return [1, 2].filter((_, index) => changed[index]);
}

const EDITS = {
  "an edit that keeps its size and date": [
    [1],
    ({ at, write }) => {
      const { atime, mtime } = fs.statSync(at("1/model.py"));
      write("1/model.py", "new");
      fs.utimesSync(at("1/model.py"), atime, mtime);
    },
  ],
  "a file that all versions share": [[1, 2], ({ write }) => write("shared.py", "new")],
  "a renamed file": [[2], ({ at }) => fs.renameSync(at("2/model.py"), at("2/other.py"))],
  "a removed version": [[2], ({ at }) => fs.rmSync(at("2"), { recursive: true })],
  "a comment in the configuration": [[], ({ write }) => write("config.pbtxt", `# note\n${CONFIG}`)],
  "another configuration": [[], ({ write }) => write("configs/other.pbtxt", CONFIG)],
  "bytecode and hidden files beside the versions": [
    [],
    ({ write }) => ["__pycache__/shared.pyc", ".git/HEAD"].map((file) => write(file, "new")),
  ],
};

for (const [what, [versions, edit]] of Object.entries(EDITS)) {
  for (const tracks of [true, false]) {
    test(`by ${tracks ? "content" : "date"}, ${what} changes versions [${versions}]`, async (t) => {
      const disk = setUp(t, tracks);
      const snapshot = await disk.read();
      assert.deepEqual(await changedVersions(snapshot), []);
      // The clock of a file system is coarse.
      const [readAtMs, probe] = [Date.now(), join(disk.root, "probe")];
      do fs.writeFileSync(probe, "x");
      while (fs.statSync(probe).ctimeMs < readAtMs + 1);
      edit(disk);
      assert.deepEqual(await changedVersions(snapshot), versions);
    });
  }
}

test("a new date, a link to a parent and a broken link are no obstacle and no change", async (t) => {
  const { at, read } = setUp(t);
  fs.symlinkSync("..", at("1/parent"));
  fs.symlinkSync("nowhere", at("1/broken"));
  const { versions } = await read();
  fs.utimesSync(at("1/model.py"), 0, 0);
  assert.deepEqual((await read()).versions, versions);
});

test("what Python and editors leave in a version's folder is no change", async (t) => {
  const { write, read } = setUp(t);
  const snapshot = await read();
  for (const name of ["__pycache__/a.pyc", ".model.py.swp", "model.py~", ".#model.py", "#model.py#", "4913"])
    write(`1/${name}`, "new");
  write("2/.env", "new");
  assert.deepEqual(await changedVersions(snapshot), [2]);
});

test("a model that has moved to another repository counts as changed", async (t) => {
  const { read } = setUp(t);
  assert.notEqual((await read({}, "a")).versions.get(1), (await read({}, "b")).versions.get(1));
});

test("reading stops when it is aborted", async (t) => {
  await assert.rejects(setUp(t).read({}, "a", AbortSignal.abort(new Error("stopping"))), /stopping/);
});

test("clutter is no model, and a repository that is missing is not an empty one", async (t) => {
  const { root, store } = setUp(t);
  for (const name of [".git", "lost+found"]) fs.mkdirSync(join(root, "a", name));
  fs.writeFileSync(join(root, "a", "README"), "");
  assert.deepEqual([...(await store.list())], [["m", [join(root, "a"), join(root, "b")]]]);
  fs.rmSync(join(root, "b"), { recursive: true });
  await assert.rejects(store.list(), /cannot read the model repository/);
});

test("sent files last until their last holder lets go", async (t) => {
  const { scratch, read } = setUp(t);
  const files = new Map([["/1/model.py", Buffer.from("sent")]]);
  const { folder } = await read({ config: '{"backend": "python"}', files });
  const hold = folder.hold();
  await folder[Symbol.asyncDispose]();
  await folder[Symbol.asyncDispose]();
  assert.equal(fs.readFileSync(join(folder.directory, "1/model.py"), "utf8"), "sent");
  await hold[Symbol.asyncDispose]();
  assert.equal(fs.existsSync(scratch), false);
});

test("sent files that are refused leave nothing", async (t) => {
  const { scratch, read } = setUp(t);
  for (const [path, config, message] of [
    ["../m2/model.py", "{}", /must stay inside the model's folder/],
    ["/../m2/model.py", "{}", /must stay inside the model's folder/],
    ["1/model.py/inner", "{}", /cannot write the file parameter/],
    ["1/other.py", "{", /JSON/],
  ]) {
    const files = new Map(["1/model.py", path].map((each) => [each, Buffer.from("sent")]));
    await assert.rejects(read({ config, files }), message);
    assert.equal(fs.existsSync(scratch), false);
  }
});

test("a model's name is the name of one folder", () => {
  for (const name of ["", ".", "..", "a/b", "a\0", "é".repeat(128)])
    assert.throws(() => checkModelName(name), { code: "INVALID_ARG" });
  for (const name of ["a..b", "модель 1", "a".repeat(255)]) checkModelName(name);
});

test("a model's own folder, given as the repository, is named as the mistake", async (t) => {
  const { root } = setUp(t);
  const folder = join(root, "a/m");
  const store = new RepositoryStore([new LocalRepository(folder)], { autoComplete: true });
  await assert.rejects(
    store.read(folder, "1", {}),
    /looks like one model's folder: give the folder above it/,
  );
});
