import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { after, test } from "node:test";
import { button, launchChromium, openTab, pageOf, region, rowOf, serve, shows } from "./rig.ts";
import { runSnippets } from "./snippets.ts";

const browser = await launchChromium();
after(() => browser.close());

test("the page asks for keys, shows what each allows, and lets none into a URL or its code", async (t) => {
  const keys = { DESPINA_API_KEY: "inference-".repeat(4), DESPINA_ADMIN_KEY: "admin-".repeat(6) };
  const guarded = await serve(
    ["count", "broken"],
    ["--http-restricted-api=inference:x-team=team-word"],
    keys,
  );
  t.after(guarded.stop);
  const page = await openTab(t, browser, guarded.url);
  const urls = [];
  page.on("request", (request) => urls.push(request.url()));
  async function enter(why, label, secret) {
    await shows(page.getByRole("alert"), why);
    await page.getByLabel(label).fill(secret);
    await page.keyboard.press("Enter");
  }
  await enter("asks for a key", "API key", "wrong");
  await enter("does not know this key", "API key", keys.DESPINA_API_KEY);
  await shows(rowOf(page, "count"), "Ready");
  assert.equal(await rowOf(page, "broken").count(), 0);
  await enter("need an admin key", "API key", ` ${keys.DESPINA_ADMIN_KEY} `);
  await shows(rowOf(page, "broken"), "RuntimeError");

  await page.getByRole("link", { name: "count" }).click();
  await page.getByText("--model-control-mode=explicit").waitFor();
  await button(page, "Send").click();
  await enter("expecting header", "Value of x-team", "team-word");
  await page.getByText("Set API_KEY and HEADER_X_TEAM").waitFor();
  const results = await runSnippets(page, { API_KEY: keys.DESPINA_API_KEY, HEADER_X_TEAM: "team-word" });
  for (const { stdout } of results) assert.match(stdout, /word-0/);
  const shown = [...urls, page.url(), await page.content(), ...results.map(({ code }) => code)];
  assert.doesNotMatch(shown.join(), /admin-admin|inference-inference|team-word/);

  await button(page, "Forget key").click();
  await shows(page.getByRole("alert"), "asks for a key");
  assert.equal(await page.evaluate("sessionStorage.length + localStorage.length"), 0);
  await guarded.stop();
  await enter("asks for a key", "API key", "any");
  await shows(page.getByRole("alert"), "cannot be reached");
});

test("in on-demand mode, watching a model neither keeps it nor loads it again", async (t) => {
  const lazy = await serve(["nap"], ["--model-control-mode=on-demand", "--model-idle-secs=3"]);
  t.after(lazy.stop);
  const page = await openTab(t, browser, pageOf(lazy, "nap"));
  await button(page, "Load").click();
  await region(page, "Configuration").waitFor();
  await shows(region(page, "Reason"), "without a request");
  await shows(page.locator(".title"), "Not loaded");
  assert.equal((await fetch(`${lazy.url}/console/internal/models/nap/versions/1/config`)).status, 404);
  assert.deepEqual((await lazy.get("/console/internal/activity")).models, []);
});

test("the page works behind a proxy that serves it under a prefix", async (t) => {
  const server = await serve(["nap"]);
  t.after(server.stop);
  const proxy = createServer((asked, answer) => {
    const { url, method, headers } = asked;
    if (!url.startsWith("/team/")) return answer.writeHead(404).end();
    const onward = request(server.url + url.slice("/team".length), { method, headers }, (given) =>
      given.pipe(answer.writeHead(given.statusCode, given.headers)),
    );
    asked.pipe(onward.on("error", () => answer.destroy()));
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  t.after(() => proxy.close().closeAllConnections());
  const page = await openTab(t, browser, `http://127.0.0.1:${proxy.address().port}/team/#model=nap`);
  await page.getByLabel("x", { exact: true }).fill("0");
  await button(page, "Send").click();
  await shows(region(page, "Response"), "y: FP32");
  await shows(region(page, "Recent failures"), "None since");
  await shows(region(page, "Code"), "/team/v2/models/nap/versions/1/infer");
});
