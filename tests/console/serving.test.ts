import assert from "node:assert/strict";
import { mkdtempSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { serve } from "./rig.ts";

test("the page has a strict policy and its libraries' licences, and only its own files are served", async (t) => {
  const server = await serve([]);
  t.after(server.stop);
  const policy = (await fetch(server.url)).headers.get("content-security-policy");
  assert.match(policy, /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/);
  assert.doesNotMatch(policy, /unsafe|\*|https?:|data:/);
  const script = await (await fetch(`${server.url}/console/assets/app.js`)).text();
  assert.equal(script.match(/Permission is hereby granted/g).length, 2);
  for (const name of ["absent.js", "..%2Findex.js", "constructor"]) {
    assert.equal((await fetch(`${server.url}/console/assets/${name}`)).status, 404);
  }
});

test("--allow-console=false takes away the page and its routes", async (t) => {
  const server = await serve([], ["--allow-console=false"]);
  t.after(server.stop);
  for (const path of ["/", "/console/assets/app.js", "/console/internal/activity"]) {
    assert.equal((await fetch(server.url + path)).status, 404);
  }
  assert.doesNotMatch(Object.keys((await server.get("/openapi.json")).paths).join(), /console/);
});

test("a server that nobody looks into loads only the list of these routes", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "despina-loaded-"));
  t.after(() => rmSync(folder, { recursive: true }));
  // V8's coverage report names every script that was loaded.
  const server = await serve(["nap"], [], { NODE_V8_COVERAGE: folder });
  const answer = await server.post("/v2/models/nap/generate", { x: 0 }).finally(server.stop);
  assert.equal(answer.status, 200);
  const reports = readdirSync(folder).map((name) => readFileSync(join(folder, name), "utf8"));
  const loaded = reports.join().match(/(?<=\/dist\/\w+\/)(console|openapi|insight)\/[\w.-]+/g);
  assert.deepEqual(loaded.sort(), ["console/routes.js", "openapi/route.js"]);
});
