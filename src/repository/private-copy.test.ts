import assert from "node:assert/strict";
import {
  appendFileSync,
  constants,
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readFileSync,
  rmSync,
  statfsSync,
  truncateSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { filled } from "../config/testing/configs.ts";
import { privateCopy } from "./private-copy.ts";

/** A TorchScript model. `meanwhile` runs whenever the copying looks whether it has been aborted. */
function setUp(t) {
  const root = mkdtempSync(join(tmpdir(), "despina-test-"));
  t.after(() => rmSync(root, { recursive: true }));
  const weights = join(root, "m/1/model.pt");
  mkdirSync(join(root, "m/1"), { recursive: true });
  writeFileSync(weights, "old");
  const warnings = [];
  const options = {
    copyByDefault: true,
    log: { warn: (message) => warnings.push(message) },
    async scratchFolder() {
      const path = mkdtempSync(join(root, "scratch-"));
      return { path, [Symbol.asyncDispose]: async () => rmSync(path, { recursive: true }) };
    },
  };
  const source = { directory: join(root, "m"), version: 1, config: filled("", ["model.pt"]) };
  const copy = (meanwhile = () => {}) => privateCopy(source, options, { throwIfAborted: meanwhile });
  try {
    copyFileSync(weights, join(root, "m/clone"), constants.COPYFILE_FICLONE_FORCE);
    return t.skip("a clone takes no time and no room");
  } catch {
    return { weights, warnings, copy, entries: () => readdirSync(root) };
  }
}

test("a copy during which a file changes is made again, but not for ever", async (t) => {
  const rig = setUp(t);
  if (!rig) return;
  let looks = 0;
  const copy = await rig.copy(() => ++looks === 2 && writeFileSync(rig.weights, "newer"));
  assert.equal(readFileSync(join(copy.directory, "1/model.pt"), "utf8"), "newer");
  await copy[Symbol.asyncDispose]();

  await assert.rejects(
    rig.copy(() => appendFileSync(rig.weights, "+")),
    /model\.pt' kept changing during the load/,
  );
  assert.deepEqual([rig.entries(), rig.warnings], [["m"], []]);
});

test("weights that would fill the disk are served in place, with a warning that says so", async (t) => {
  const rig = setUp(t);
  if (!rig) return;
  const { bavail, bsize } = statfsSync(rig.weights);
  truncateSync(rig.weights, bavail * bsize); // Sparse, so it takes no room itself.
  assert.equal(await rig.copy(), undefined);
  assert.match(
    rig.warnings.join(),
    /they take \d+ MiB, and '.*' can spare \d+ MiB\. It is served from the repository/,
  );
  assert.deepEqual(rig.entries(), ["m"]);
});

test("an aborted copy leaves nothing", async (t) => {
  const rig = setUp(t);
  if (!rig) return;
  let looks = 0;
  await assert.rejects(
    rig.copy(() => ++looks >= 2 && assert.fail("aborted")),
    /aborted/,
  );
  assert.deepEqual([rig.entries(), rig.warnings], [["m"], []]);
});
