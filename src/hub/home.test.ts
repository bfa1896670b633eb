import assert from "node:assert/strict";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { homedir, tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { findLogin, libraryCache } from "./home.ts";

test("a token is found where huggingface_hub looks, in its order", (t) => {
  const folder = mkdtempSync(join(tmpdir(), "despina-test-"));
  t.after(() => rmSync(folder, { recursive: true }));
  mkdirSync(join(folder, "huggingface"));
  const files = { "huggingface/token": "xdg\r\n", token: "home", other: "path", bad: "a b" };
  for (const [path, text] of Object.entries(files)) writeFileSync(join(folder, path), text);
  const warnings = [];
  const env = {};
  for (const [more, token] of [
    [{ XDG_CACHE_HOME: folder, HF_TOKEN: "" }, "xdg"],
    [{ HF_HOME: folder }, "home"],
    [{ HF_TOKEN_PATH: "$HF_HOME/absent" }, undefined],
    [{ HF_TOKEN_PATH: "$HF_HOME/bad" }, undefined],
    [{ HF_TOKEN_PATH: "$HF_HOME/other" }, "path"],
    [{ HF_HUB_DISABLE_IMPLICIT_TOKEN: "1" }, undefined],
    [{ HUGGING_FACE_HUB_TOKEN: "older" }, "older"],
    [{ HF_TOKEN: "given" }, "given"],
  ]) {
    assert.equal(findLogin(Object.assign(env, more), { warn: (line) => warnings.push(line) })?.token, token);
  }
  assert.match(warnings.join("\n"), /^going on without the login in .*bad.*no token has$/);
});

test("so is its cache", () => {
  const env = {};
  for (const [more, folder] of [
    [{}, join(homedir(), ".cache/huggingface/hub")],
    [{ XDG_CACHE_HOME: "/xdg" }, "/xdg/huggingface/hub"],
    [{ HF_HOME: "~/hf" }, join(homedir(), "hf/hub")],
    [{ HUGGINGFACE_HUB_CACHE: "/older" }, "/older"],
    [{ HF_HUB_CACHE: "/given" }, "/given"],
  ]) {
    assert.equal(libraryCache(Object.assign(env, more)), folder);
  }
});
