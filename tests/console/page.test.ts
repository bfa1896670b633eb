import assert from "node:assert/strict";
import { after, test } from "node:test";
import { MARKUP, ODD_NAME } from "./models.ts";
import { button, launchChromium, openTab, pageOf, region, rowOf, serve, shows } from "./rig.ts";
import { downloaded, runSnippets } from "./snippets.ts";

const [browser, server] = await Promise.all([
  launchChromium(),
  serve([ODD_NAME, "count", "nap", "twice", "broken"], ["--model-control-mode=explicit", "--load-model=*"]),
]);
after(() => Promise.all([browser.close(), server.stop()]));

const nap = (model, x) => server.post(`/v2/models/${model}/generate`, { x });
const chart = (page, name) => page.getByRole("figure", { name, exact: true });

async function assertNoMarkupRan(page) {
  assert.equal(await page.locator("main :is(img, h1 b, a b)").count(), 0);
  assert.notEqual(await page.title(), "ran");
}

test("the overview shows each model's state and reason, instances, memory and restarts", async (t) => {
  const page = await openTab(t, browser, server.url);
  assert.ok((await shows(rowOf(page, "broken"), "Failed")).includes(`RuntimeError: ${MARKUP}`));
  await shows(rowOf(page, ODD_NAME), /v1 · python\s*Ready.*\d MiB/);
  await assertNoMarkupRan(page);

  assert.equal((await nap("nap", -1)).ok, false);
  await shows(rowOf(page, "nap").locator("[data-title=Restarts]"), /^1$/);
  await shows(rowOf(page, "nap").locator("[data-title=Instances]"), /^1$/);
  await page.getByLabel("Filter models").fill("TWI");
  await rowOf(page, "nap").waitFor({ state: "detached" });
  assert.equal(await page.locator("tbody").count(), 1);
});

test("the charts follow the traffic, and a step's time counts only its ensemble's calls", async (t) => {
  const page = await openTab(t, browser, pageOf(server, "twice"));
  const steps = region(page, "Steps").locator(".step");
  await shows(steps, "none since the load");
  await nap("twice", 0.25);
  await shows(steps.nth(0), /nap ((2[5-9]|[3-9]\d)\d ms|1,000 ms|[\d.]+ s)/);
  await shows(steps.nth(1), /nap [\d.,]+ (µs|ms|s)/);
  await nap("nap", 0);
  const { models } = await server.get("/console/internal/activity");
  assert.deepEqual(
    models.find(({ name }) => name === "twice").steps.map(({ calls }) => calls),
    [1, 1],
  );

  await steps.first().getByRole("link").click();
  let busy = true;
  const clients = [1, 2, 3].map(async () => {
    while (busy) await (await nap("nap", [0.05, 0, 0, 0])).text();
  });
  try {
    await shows(chart(page, "Queue"), /Waiting [12]/);
    await shows(chart(page, "Requests a second"), /Succeeded [1-9]/);
    await shows(chart(page, "Latency"), /p50 [\d.]+ m?s\s*p90 [\d.]+ m?s\s*p99 [\d.]+ m?s/);
    await shows(chart(page, "Batch size"), /Mean rows (3\.\d+|4)/);
  } finally {
    busy = false;
    await Promise.all(clients);
  }
});

test("the form sends a request, and its code in each language sends the same one", async (t) => {
  const page = await openTab(t, browser, pageOf(server, ODD_NAME), {
    permissions: ["clipboard-read", "clipboard-write"],
  });
  const field = (name) => page.getByLabel(name, { exact: true });
  let previous = "none";
  async function compare() {
    await button(page, "Send").click();
    const shown = await shows(region(page, "Response").filter({ hasNotText: previous }), "digest-");
    previous = /-?\d+ digest-\w+/.exec(shown)[0];
    for (const { language, stdout } of await runSnippets(page))
      assert.ok(stdout.includes(previous), `${language}: ${stdout}`);
  }
  await field(MARKUP).fill(`it's "$HOME" \`id\` \${x} \\n !! %s\nsecond line ${MARKUP} 🌙`);
  await field("image").fill("-0.5");
  await compare();

  await field(MARKUP).fill('["one", "two"]');
  await field("big").fill(`[9223372036854775807,\t-3\r\n${"12345, ".repeat(30_000)}]`);
  await field("image").fill("nan");
  await field("flag").fill("True");
  await field("Parameters").fill('{"real": 1.0, "whole": 1, "on": false}');
  await compare();
  assert.match(previous, /^9223372036854775807 /);

  await button(page, "Copy the code").click();
  await button(page, "Copied the code").waitFor();
  assert.equal(
    await page.evaluate("navigator.clipboard.readText()"),
    (await downloaded(page, "Download the code")).bytes.toString(),
  );
  await assertNoMarkupRan(page);
});

test("a mistake in the form is named, and a model's failure shows with its traceback", async (t) => {
  const page = await openTab(t, browser, pageOf(server, ODD_NAME));
  await page.getByLabel("big", { exact: true }).fill("1.5");
  await page.getByText("'1.5' is not a whole number.").waitFor();
  await page.getByLabel("big", { exact: true }).fill("1 2");
  await page.getByLabel("Shape of big").fill("3");
  await page.getByText("The shape [3] takes 3 values, and there are 2.").waitFor();
  await page.getByLabel("Shape of big").fill("");

  await page.getByLabel(MARKUP, { exact: true }).fill(`raise ${MARKUP}`);
  await button(page, "Send").click();
  await shows(region(page, "Error"), `ValueError: raise ${MARKUP}`);
  await region(page, "Recent failures").locator("summary").click();
  await shows(
    region(page, "Message and traceback"),
    /ValueError: raise <img[\s\S]*model\.py\(\d+\): respond/,
  );
  await shows(region(page, "Configuration"), '"data_type": "TYPE_INT64"');
  assert.equal(await page.title(), `${ODD_NAME} · Despina`);
  await assertNoMarkupRan(page);
});

test("a stream shows its responses as they come, can be stopped, and has code that reads it", async (t) => {
  const page = await openTab(t, browser, pageOf(server, "count"));
  const upto = page.getByLabel("upto", { exact: true });
  await upto.fill("1000000");
  await button(page, "Send").click();
  await shows(region(page, "Response"), "word-2");
  await button(page, "Stop").click();
  await shows(page.getByRole("status"), "Stopped after");

  // The one instance is free for this only if the first was cancelled.
  await upto.fill("-2");
  await button(page, "Send").click();
  await shows(region(page, "Error"), "it ran dry");
  await shows(page.getByRole("status"), "2 responses");

  await upto.fill("3");
  for (const { stdout } of await runSnippets(page))
    assert.deepEqual(stdout.match(/word-\d/g), ["word-0", "word-1", "word-2"]);
});

test("a model can be unloaded and loaded, and its failures go with it", async (t) => {
  const failures = () => server.get("/console/internal/models/count/failures");
  await (await server.post("/v2/models/count/generate_stream", { upto: -1 })).text();
  assert.equal((await failures()).length, 1);
  const page = await openTab(t, browser, pageOf(server, "count"));
  page.on("dialog", (dialog) => dialog.accept());
  await button(page, "Unload").click();
  await button(page, "Load").click();
  await shows(page.locator(".title"), "Ready");
  await shows(region(page, "Recent failures"), "None since");
  assert.deepEqual(await failures(), []);

  await page.goto(pageOf(server, "broken"));
  await shows(region(page, "Reason"), MARKUP);
  await button(page, "Load").click();
  await shows(page.getByRole("alert"), "The load failed");
  await assertNoMarkupRan(page);
});

test("the keyboard alone reaches a model and sends a request, and every control has a name", async (t) => {
  const page = await openTab(t, browser, server.url, {
    viewport: { width: 360, height: 700 },
    colorScheme: "dark",
  });
  async function tabTo(target) {
    await target.waitFor();
    for (
      let presses = 0;
      !(await target.evaluate((element) => element.matches(":focus-visible")));
      presses++
    ) {
      assert.ok(presses < 30, "Tab never gets there");
      await page.keyboard.press("Tab");
    }
  }
  async function assertUsable() {
    const unnamed = /- (button|link|textbox|searchbox|checkbox|figure|region|navigation)(?! ")\b.*/g;
    assert.deepEqual((await page.locator("body").ariaSnapshot()).match(unnamed), null);
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), 360);
  }
  await rowOf(page, "broken").waitFor();
  await tabTo(page.getByRole("link", { name: "twice" }));
  await assertUsable();
  await page.keyboard.press("Enter");
  await tabTo(page.getByLabel("x", { exact: true }));
  await page.keyboard.press("ControlOrMeta+a");
  await page.keyboard.type("0");
  await tabTo(button(page, "Send"));
  await page.keyboard.press("Enter");
  await shows(region(page, "Response"), "y: FP32 [1, 1] [0.0]");
  await assertUsable();
});
