import assert from "node:assert/strict";
import { existsSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import { MARKUP, MODELS, writeModels } from "./models.ts";
import { button, launchChromium, region, rowOf, shows } from "./rig.ts";
import { downloaded } from "./snippets.ts";
import { ECHO, KEYS, openHurried, serveWatched } from "./watch-rig.ts";

const [browser, server] = await Promise.all([launchChromium(), serveWatched()]);
after(() => Promise.all([browser.close(), server.remove()]));

const open = (t, fragment = "", key = KEYS.admin, options = {}) =>
  openHurried(t, browser, `${server.url}/#${fragment}`, key, options);
const alert = (page) => page.getByRole("alert");
const facts = (page) => page.locator(".heading .facts");
const chart = (page, name) => page.getByRole("figure", { name, exact: true });
const gone = (page, text) => page.getByText(text).waitFor({ state: "detached" });
const write = (model, files) => writeModels(server.first, { [model]: files });
const versionOf = async (name) =>
  (await (await server.get("/console/internal/activity")).json()).models.find((each) => each.name === name);

/** Resolves with the question. */
async function confirmed(page, act, accepts = true) {
  const asked = page.waitForEvent("dialog").then(async (dialog) => {
    await (accepts ? dialog.accept() : dialog.dismiss());
    return dialog.message();
  });
  return (await Promise.all([asked, act()]))[0];
}

/** Unlike a click, a key does not wait for the button's last action to end. */
const pressEnter = (page, name) =>
  page.getByRole("button", { name, exact: true, disabled: false }).press("Enter");

/** Resolves once the model has the request, with the promise of its answer. */
async function hold(init = {}) {
  const began = join(server.first, "began");
  rmSync(began, { force: true });
  const answer = server.send("/v2/models/waits/generate", { x: 0 }, init).catch(() => {});
  while (!existsSync(began)) await sleep(10);
  return { answer };
}

test("a step's time counts calls from before the page opened, and none from before its reload", async (t) => {
  await server.ask("middle", 1);
  const page = await open(t, "model=middle");
  const time = region(page, "Steps").locator(".time");
  await shows(time, /^[\d.,]+ (µs|ms|s)$/);
  await server.ask("middle", 1);

  write("inner", { "1/model.py": `${ECHO}# changed\n` });
  await server.load("inner");
  await shows(time, "none since the load");
  // Counts that pass the old ones must not be taken for their sequel. The time is made up, to be known.
  for (let each = 0; each < 3; each++) await server.ask("middle", 1);
  assert.equal((await versionOf("middle")).steps[0].calls, 3);
  await page.route("**/activity", async (route) => {
    const json = await (await server.get("/console/internal/activity")).json();
    const middle = json.models.find(({ name }) => name === "middle");
    Object.assign(middle, { generation: "next", steps: [{ ...middle.steps[0], calls: 10, totalUs: 70 }] });
    await route.fulfill({ json });
  });
  await shows(time, /^7 µs$/);
  await page.unrouteAll({ behavior: "wait" });
});

test("a reload says what it did, the page follows to the new version, and a failure lasts while it is true", async (t) => {
  const page = await open(t, "model=grows&version=1");
  await button(page, "Reload").click();
  await shows(alert(page), "Reloaded. Needed no restart: v1.");
  write("grows", { "2/model.py": ECHO });
  await button(page, "Reload").click();
  await shows(alert(page), "Reloaded. Started: v2. Stopped: v1.");
  await shows(page.locator(".title [aria-current=true]"), "v2");
  await shows(page.locator(".title"), "Ready");

  await page.getByRole("link", { name: "v2" }).click();
  write("grows", { "3/model.py": MODELS.broken["1/model.py"] });
  await button(page, "Reload").click();
  await shows(alert(page), "The latest load failed. What was loaded before still serves: v2.");
  await shows(region(page, "Reason"), MARKUP);
  await page.getByRole("link", { name: "All models" }).click();
  await shows(rowOf(page, "grows"), "this version still serves");
  await page.goBack();
  await shows(alert(page), "The latest load failed");

  write("grows", { "3/model.py": ECHO });
  await server.load("grows");
  await gone(page, "load failed");
  await shows(page.locator(".title [aria-current=true]"), "v3");
  await page.getByRole("link", { name: "v1" }).click();
  await page.getByText("v1 does not serve. Requests that name no version go to v3.").waitFor();
});

test("a failed load's message goes when someone else's load succeeds", async (t) => {
  const page = await open(t, "model=model_40");
  write("model_40", { "1/model.py": MODELS.broken["1/model.py"] });
  await button(page, "Load").click();
  await shows(alert(page), "The load failed");
  write("model_40", { "1/model.py": ECHO });
  await server.load("model_40");
  await gone(page, "The load failed");

  // The server keeps no record of this failure, and the load that follows changes nothing.
  const [folder, aside] = [join(server.first, "model_40"), join(server.first, "../aside")];
  renameSync(folder, aside);
  await button(page, "Reload").click();
  await shows(alert(page), "The reload failed");
  renameSync(aside, folder);
  await server.load("model_40");
  await gone(page, "The reload failed");
});

test("the count of failures agrees with their list, through cancellations and reloads", async (t) => {
  const client = new AbortController();
  await hold({ signal: client.signal });
  client.abort();
  const page = await open(t, "model=waits");
  await shows(facts(page), "Failed0Cancelled1");
  await shows(region(page, "Recent failures"), "None since");

  for (let each = 0; each < 2; each++) await server.ask("inner", -1);
  await page.goto(`${server.url}/#model=inner`);
  await shows(region(page, "Recent failures"), "2 requests");
  write("inner", { "1/model.py": `${ECHO}# changed again\n` });
  await server.load("inner");
  assert.doesNotMatch(await shows(region(page, "Recent failures"), "Not listed: 2 earlier failures"), /None/);
  await shows(facts(page), "Failed2");
});

test("only a page that has seen every model says that there is no such model", async (t) => {
  const page = await open(t, "model=absent");
  const main = page.getByRole("main");
  await shows(main, "The server lists no such model.");
  await page.goto(`${server.url}/#model=model_1`);
  await page.route("**/internal/index", () => {});
  await page.reload();
  assert.doesNotMatch(await shows(main, "Reading the repositories"), /no such/);
  await page.close();

  for (const [key, why] of [
    [KEYS.inference, "Without access to administration, only loaded models show."],
    [KEYS.listedAdmin, "This key sees only the models on its list."],
  ]) {
    assert.doesNotMatch(await shows((await open(t, "model=broken", key)).getByRole("main"), why), /no such/);
  }
});

test("the console's routes keep a key to its list, and paths and causes to admin keys", async () => {
  for (const path of ["activity", "index"]) {
    const { models } = await (await server.get(`/console/internal/${path}`, KEYS.listedAdmin)).json();
    assert.deepEqual(models.map(({ name }) => name).sort(), ["inner", "middle"]);
  }
  for (const path of ["failures", "dependents", "versions/1/config"])
    assert.equal((await server.get(`/console/internal/models/outer/${path}`, KEYS.listedAdmin)).status, 403);
  for (const path of ["index", "models/inner/failures", "models/inner/dependents"])
    assert.equal((await server.get(`/console/internal/${path}`, KEYS.inference)).status, 403);
  const activity = await (await server.get("/console/internal/activity", KEYS.inference)).text();
  assert.ok(activity.includes("twin") && !activity.includes(server.first));
});

test("an unload names the versions and the ensembles that will stop", async (t) => {
  const question = (page) => confirmed(page, () => button(page, "Unload").click(), false);
  const page = await open(t, "model=inner");
  assert.match(await question(page), /stop: v1\.\nEnsembles .*: (middle and outer|outer and middle)\./);
  await page.goto(`${server.url}/#model=canary`);
  await page.getByRole("listitem", { name: "v3", exact: true }).waitFor();
  assert.match(await question(page), /stop: v1, v2 and v3\.\nRequests/);
  await page.close();
  assert.match(
    await question(await open(t, "model=inner", KEYS.listedAdmin)),
    /: middle and 1 ensemble that this key may not see\./,
  );
  assert.ok(await versionOf("outer"));
});

test("two models of one name have their own rows and pages", async (t) => {
  const page = await open(t, "model=twin");
  await rowOf(page, "twin").filter({ hasText: server.second }).getByRole("link").click();
  await shows(region(page, "Configuration"), "the second");
  await page.getByText("no request can name it").waitFor();
  await page.getByRole("link", { name: "All models" }).click();
  await rowOf(page, "twin").filter({ hasText: server.first }).getByRole("link").click();
  assert.doesNotMatch(await shows(region(page, "Configuration"), "TYPE_FP32"), /the second/);
  await page.close();

  const twins = rowOf(await open(t, "", KEYS.inference), "twin");
  await shows(twins.nth(1), /namespace \w{8}\s*Ready/);
});

test("a refused key is named and costs nothing, a pasted header works, and OpenAPI takes the key", async (t) => {
  const page = await openHurried(t, browser, server.url, undefined);
  const enter = async (text) => {
    await page.getByLabel("API key").fill(text);
    await page.keyboard.press("Enter");
  };
  await shows(page.getByRole("banner"), "Needs a key");
  await enter("Bearer wrong");
  await shows(alert(page), "does not know this key");
  await enter("two words");
  await shows(alert(page), "Paste the key alone");
  await enter(`Bearer ${KEYS.inference}`);
  await shows(rowOf(page, "inner"), "Ready");
  await enter(`${KEYS.admin}x`);
  await shows(alert(page), "does not know this key");
  await enter(KEYS.inference);
  await shows(alert(page), "not an admin key");
  await page.reload();
  await shows(rowOf(page, "inner"), "Ready");
  await enter(` "Authorization: Bearer ${KEYS.admin}" `);
  await shows(rowOf(page, "broken"), "Failed");

  await page.getByRole("link", { name: "OpenAPI" }).click();
  await shows(region(page, "Routes"), "POST /v2/models/{name}/infer");
  const { bytes } = await downloaded(page, "Download the document");
  assert.deepEqual(JSON.parse(bytes), await (await server.get("/openapi.json")).json());
});

test("the list sorts numbers as numbers, filters by state, and is as it was left after Back", async (t) => {
  const page = await open(t);
  const names = () => page.locator(".models a").allTextContents();
  // The filters count models, as the heading does, and not the canary's three versions.
  await page.getByLabel("Filter models").fill("canary");
  await button(page, "Ready 1").waitFor();
  await page.getByLabel("Filter models").clear();
  await page.getByRole("button", { name: /^Failed/ }).click();
  await rowOf(page, "inner").waitFor({ state: "detached" });
  assert.deepEqual(await names(), ["broken"]);
  await page.getByRole("button", { name: /^Not loaded/ }).click();
  await page.getByLabel("Filter models").fill("model_");
  await rowOf(page, "model_1").waitFor();
  await rowOf(page, "grows").first().waitFor({ state: "detached" });
  const before = await names();
  assert.deepEqual(
    before.slice(0, 11),
    Array.from({ length: 11 }, (_, at) => `model_${at + 1}`),
  );

  const link = page.getByRole("link", { name: "model_35" });
  await link.scrollIntoViewIfNeeded();
  // Read at the click, since a poll may move the page until then.
  await page.evaluate(`addEventListener("click", () => (window.leftAt = scrollY), { capture: true })`);
  await link.click();
  const scrolled = await page.evaluate("leftAt");
  assert.ok(scrolled > 0);
  await page.getByRole("heading", { name: "model_35" }).waitFor();
  await page.goBack();
  await page.waitForFunction((wanted) => scrollY === wanted, scrolled);
  assert.deepEqual(await names(), before);
  assert.equal(await page.getByLabel("Filter models").inputValue(), "model_");
});

test("a canary stands beside the old version and can be rolled back, and a shadow shows its differences", async (t) => {
  const page = await open(t, "model=canary", KEYS.admin, { viewport: { width: 360, height: 700 } });
  const card = (name) => page.getByRole("listitem", { name, exact: true });
  await shows(card("v1"), "75% of the traffic");
  await shows(page.locator(".title [aria-current=true]"), "v1");
  // A shadow may join after its model has begun to serve.
  await card("v3").waitFor();
  for (let each = 0; each < 8; each++) await server.ask("canary", 1);
  await shows(card("v1"), "0 of 6");
  await shows(card("v2"), /25% of the traffic.*2 of 2/);
  await shows(card("v3"), "shadow");
  await shows(region(page, "Shadow"), /Same0Different[1-6]/);
  await shows(page.getByRole("list", { name: "Differences" }), /'y'.*against v1/);

  let isBusy = true;
  const client = (async () => {
    while (isBusy) await Promise.all([server.ask("canary", 1), sleep(20)]);
  })();
  try {
    await shows(card("v1"), /Requests\/s[\d.]*[1-9][\d.]*Errors0%p50[\d.,]+ /);
    await shows(card("v2"), "Errors100%");
  } finally {
    isBusy = false;
    await client;
  }
  assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360);

  await confirmed(page, () => pressEnter(page, "Roll back to v1"));
  await shows(card("v1"), "100% of the traffic");
  await shows(alert(page), /1:100.*1:75,2:25.*A restart ends it/);
  assert.equal((await (await server.get("/v2/models/canary/traffic")).json()).override, "1:100");
  await confirmed(page, () => pressEnter(page, "Clear the override"));
  await shows(card("v2"), "25% of the traffic");
  await page.close();

  const limited = region(await open(t, "model=canary", KEYS.inference), "Versions side by side");
  assert.doesNotMatch(await shows(limited, "Failed in all"), /of the traffic|Roll back/);
});

test("the overview marks a shadow, and the model that has it", async (t) => {
  const page = await open(t);
  const rows = rowOf(page, "canary");
  await shows(rows, /v3 · python · shadow\s*Ready/);
  for (const version of ["v1", "v2"]) await shows(rows, `${version} · python · has shadow v3`);
  assert.equal(await page.locator(".models tbody").filter({ hasText: "shadow" }).count(), 3);
});

test("an ensemble waits for steps that were unloaded, and has failed only if one of them has", async (t) => {
  await server.load("pair");
  for (const name of ["inner", "model_39"]) await server.send(`/v2/repository/models/${name}/unload`);
  const page = await open(t);
  const row = rowOf(page, "pair");
  await shows(row, /Waiting\s*It waits for its steps middle and model_39 to be loaded/);
  await shows(rowOf(page, "outer"), /Waiting\s*It waits for its step middle to/);
  await button(page, "Waiting 3").waitFor();
  await button(page, "Failed 1").waitFor();

  // The server's own reason still names the step that went first.
  await server.load("inner");
  await shows(rowOf(page, "outer"), "Ready");
  await row.getByRole("link").click();
  await shows(page.locator(".title"), "Waiting");
  await shows(region(page, "Reason"), "It waits for its step model_39 to");
  write("model_39", { "1/model.py": MODELS.broken["1/model.py"] });
  await server.load("model_39");
  await shows(page.locator(".title"), "Failed");
  await shows(region(page, "Reason"), "It needs its step model_39, which failed to load.");
  write("model_39", { "1/model.py": ECHO });
  await server.load("model_39");
  await shows(page.locator(".title"), "Ready");

  await server.send("/v2/repository/models/model_39/unload");
  const config = readFileSync(join(server.first, "model_39/config.pbtxt"), "utf8");
  write("model_39", { "config.pbtxt": config.replaceAll("FP32", "FP64") });
  await server.load("model_39");
  await shows(region(page, "Reason"), "Its steps serve again, but no longer fit it.");
  await server.send("/v2/repository/models/model_39/unload");
  await shows(page.locator(".title"), "Waiting");
  assert.match(await confirmed(page, () => button(page, "Unload").click()), /will not serve again/);
  await shows(page.locator(".title"), "Not loaded");
});

test("the slowest requests show where their time went, down to nested steps", async (t) => {
  const inputs = [{ name: "x", datatype: "FP32", shape: [1], data: [-1] }];
  await (await server.send("/v2/models/outer/infer", { id: MARKUP, inputs })).text();
  const page = await open(t, "model=outer");
  const panel = region(page, "Slowest requests");
  await panel.locator("summary").filter({ hasText: "outer v1 failed" }).press("Enter");
  await shows(panel.getByRole("list", { name: "Breakdown" }), /Upload.*Queue \d.*Model [\d.,]+ .*Send \d/);
  await shows(panel.getByRole("table"), /middle v1.*inner v1 failed/);
  await shows(panel, `id ${MARKUP} · key ops`);
  assert.equal(await page.locator("main img").count(), 0);
  await page.getByRole("link", { name: "All models" }).click();
  await region(page, "Models").waitFor();
  await panel.locator("summary").first().waitFor();
});

test("a language model shows its KV cache and its time to the first token", async (t) => {
  await (await server.send("/v1/completions", { model: "llm", prompt: "a" })).text();
  const page = await open(t, "model=llm", KEYS.inference);
  await shows(chart(page, "KV cache, in tokens"), /In use 0\s*Capacity [1-9]/);
  await shows(chart(page, "Time to first token"), /Mean of all [\d.,]+ (µs|ms|s)/);
  await shows(region(page, "Instances"), "The model's choice");
  assert.equal((await versionOf("llm")).tokens.firstTokens, 1);
  assert.equal((await versionOf("inner")).tokens, null);
});

test("a worker's last death shows with its cause, also if the worker was shared", async (t) => {
  await server.ask("inner", 101);
  const page = await open(t, "model=inner");
  await shows(region(page, "Cause of death"), /\b7\b/);
  await shows(region(page, "Instances"), /Last death of a worker inner_0 · .*\d\d:\d\d:\d\d(?! [AP]M)/);

  process.kill((await versionOf("graph_a")).instances[0].pid, "SIGKILL");
  await page.goto(`${server.url}/#model=graph_a`);
  await shows(region(page, "Cause of death"), "SIGKILL");
});

test("during the shutdown's delay the page says so, and the models still read Ready", async (t) => {
  const page = await open(t);
  // A real delay could end before a slow page had asked.
  const json = { ...(await (await server.get("/console/internal/activity")).json()), phase: "leaving" };
  await page.route("**/activity", (route) => route.fulfill({ json }));
  await shows(alert(page), "answers requests until its delay ends");
  await shows(page.getByRole("banner"), "Stopping");
  await shows(rowOf(page, "canary"), "Ready");
  await page.unrouteAll({ behavior: "wait" });
});

test("a server that is stopping, or gone, reads neither Live nor Ready", async (t) => {
  const page = await open(t);
  await shows(page.getByRole("banner"), "Live");
  // The index, without which the page has no Reload, comes by a poll of its own.
  await shows(rowOf(page, "broken"), "Failed");
  const { answer } = await hold();
  const stopped = server.stop();
  await shows(page.getByRole("banner"), "Stopping");
  await shows(rowOf(page, "canary"), "Stopping");
  assert.doesNotMatch(await region(page, "Models").textContent(), /Ready/);
  await page.getByRole("link", { name: "waits" }).click();
  await page.getByRole("button", { name: "Reload", disabled: true }).waitFor();
  await page.goBack();
  writeFileSync(join(server.first, "go"), "");
  assert.equal((await answer).status, 200);
  await stopped;
  await shows(page.getByRole("banner"), "Not connected");
  await shows(rowOf(page, "canary"), "Unknown");

  // With no more data to come, the charts still follow the theme.
  const drawing = () =>
    page
      .locator("canvas")
      .first()
      .evaluate((canvas) => canvas.toDataURL());
  const light = await drawing();
  await page.emulateMedia({ colorScheme: "dark" });
  await page.waitForFunction((old) => document.querySelector("canvas").toDataURL() !== old, light);
});
