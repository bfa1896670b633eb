// The main paths in a stock Firefox, over WebDriver BiDi. The other files test the details, in Chromium.
// Puppeteer drives it, because Playwright opens each tab with a command that Firefox ESR does not have.
import assert from "node:assert/strict";
import { test } from "node:test";
import { launch } from "puppeteer-core";
import { MARKUP } from "./models.ts";
import { executable, serve } from "./rig.ts";
import { MIRROR, PARROT } from "./try-models.ts";

const KEY = "inference-".repeat(4);
/** Beside the updates and reports that Puppeteer turns off. Without DNS or a proxy, Firefox can reach no service. */
const QUIET = {
  "app.normandy.enabled": false,
  "app.update.auto": false,
  "browser.region.network.url": "",
  "datareporting.usage.uploadEnabled": false,
  "dom.push.connection.enabled": false,
  "extensions.systemAddon.update.enabled": false,
  "network.captive-portal-service.enabled": false,
  "network.connectivity-service.enabled": false,
  "network.dns.disabled": true,
  "network.proxy.type": 0,
  "network.trr.mode": 5,
  "services.settings.server": "data:,#remote-settings-dummy/v1",
  "telemetry.fog.test.localhost_port": -1,
  "toolkit.telemetry.server": "",
  "toolkit.telemetry.unified": false,
};

test("in Firefox: a key, the overview, a model's page, tensors, a dropped file, a streamed chat and a reload", async (t) => {
  const launching = launch({
    browser: "firefox",
    executablePath: executable("firefox-esr", "FIREFOX"),
    extraPrefsFirefox: QUIET,
    // A release takes `services.settings.server` only with this.
    env: { ...process.env, MOZ_REMOTE_SETTINGS_DEVTOOLS: "1" },
    timeout: 120_000,
  });
  const models = { mirror: MIRROR, parrot: PARROT };
  const starting = serve(Object.keys(models), [], { DESPINA_API_KEY: KEY }, models);
  t.after(() => Promise.all([launching.then((each) => each.close()), starting.then((each) => each.stop())]));
  const [browser, server] = await Promise.all([launching, starting]);
  const [page] = await browser.pages();
  const faults = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.message));

  /** Waits for the element that has this text. */
  function shows(selector: string, text: string) {
    const find = (selector, text) =>
      [...document.querySelectorAll(selector)].find((each) => each.textContent.includes(text));
    return page.waitForFunction(find, { polling: 50 }, selector, text).catch(async () => {
      assert.fail(`No ${selector} has "${text}" in: ${await page.evaluate("document.body.innerText")}`);
    });
  }
  /** From inside, because the page moves as it fills, and a pointer could miss. */
  const click = async (selector, text) => (await shows(selector, text)).evaluate((each) => each.click());
  const box = async (label) => (await shows(".field", label)).$("textarea");
  async function type(label, text) {
    const element = await box(label);
    await element.evaluate((each) => each.select());
    await element.type(text);
  }
  const [response, conversation] = ["[aria-label=Response]", "[aria-label=Conversation]"];

  await page.goto(server.url);
  await (await shows("[type=password]", "")).type(KEY);
  await page.keyboard.press("Enter");
  await shows("tbody", "Ready");

  await click("tbody a", "mirror");
  await type("x", "0,5;2");
  await type("blob", "['é', 'b']");
  await click("button", "Send");
  await shows(response, "y: FP32 [1, 2] [0.5, 2.0]same: BYTES [2] [0]é[1]b");
  await (await box("x")).evaluate((each) => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File(["a,b\r\n1,2\r\n3,4\r\n"], "x.csv"));
    each.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }));
  });
  await click("button", "Send");
  await shows(response, "y: FP32 [2, 2] [0][1.0, 2.0][1][3.0, 4.0]");
  await shows("figure:has(canvas)", "Latency");

  await click("a", "All models");
  await click("tbody a", "parrot");
  await type("Message", `${MARKUP} on and on`);
  await page.keyboard.press("Enter");
  // This reply never ends, so what shows of it was streamed.
  await shows(conversation, `Modeluser=${MARKUP} on and on; more more`);
  await click("button", "Stop");
  await shows("output", "Stopped after");
  await type("Message", "next");

  await page.reload();
  await shows(conversation, "more more");
  await click("button", "Send");
  await shows(conversation, "more;user=next;");
  await shows("output", "Done in");
  assert.deepEqual(faults, []);
});
