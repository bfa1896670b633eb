import assert from "node:assert/strict";
import { test } from "node:test";
import { startMetrics } from "./metrics-frontend.ts";

test("the page is served at /metrics, and a failure to make it is reported", async (t) => {
  const page = "up 1\n".repeat(1000);
  const errors = [];
  let render = async () => page;
  const options = { address: "127.0.0.1", port: 0, reusePort: false };
  const frontend = await startMetrics(() => render(), options, { error: (line) => errors.push(line) });
  t.after(() => frontend[Symbol.asyncDispose]());
  const get = (path, init) => fetch(`http://${frontend.address}${path}`, init);

  for (const path of ["/metrics", "/metrics/", "/metrics?x=1"]) {
    const response = await get(path);
    assert.equal(response.headers.get("Content-Type"), "text/plain; version=0.0.4; charset=utf-8");
    assert.equal(await response.text(), page);
  }
  assert.equal(await (await get("/")).text(), "# See /metrics\n");
  assert.equal((await get("/metrics", { method: "POST", body: "x" })).status, 405);
  render = () => Promise.reject(new Error("broken"));
  assert.equal((await get("/metrics")).status, 500);
  assert.match(errors.join(), /broken/);
});
