import assert from "node:assert/strict";
import { once } from "node:events";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { after, test } from "node:test";
import sharp from "sharp";
import { MARKUP } from "./models.ts";
import { button, launchChromium, openTab, pageOf, region, serve, shows } from "./rig.ts";
import { downloaded, runSnippets } from "./snippets.ts";
import { EXAMPLES, MIRROR, PIECES, writeTryModels } from "./try-models.ts";

const repository = mkdtempSync(join(tmpdir(), "despina-trying-"));
writeTryModels(repository);
const [browser, server] = await Promise.all([
  launchChromium(),
  serve([], [`--model-repository=${repository}`, `--model-repository=${EXAMPLES}`]),
]);
after(async () => {
  await Promise.all([browser.close(), server.stop()]);
  rmSync(repository, { recursive: true });
});

const BLUE = {
  name: `it's "blue"; 1.png`,
  mimeType: "image/png",
  buffer: await sharp({ create: { width: 20, height: 10, channels: 3, background: "#00f" } })
    .png()
    .toBuffer(),
};

const open = (t, model) =>
  openTab(t, browser, pageOf(server, model), { permissions: ["clipboard-read", "clipboard-write"] });
const box = (page, name) => page.getByLabel(name, { exact: true });
const fieldOf = (page, name) => page.locator(".field").filter({ has: page.getByText(name, { exact: true }) });
const choose = (page, name, file) => fieldOf(page, name).locator("[type=file]").setInputFiles(file);
const status = (page) => page.getByRole("status");
const marked = (page) => page.locator("[aria-invalid=true]");
const saved = async (page) => (await downloaded(page, "Download the answer")).bytes.toString();

async function visit(page, model) {
  await page.goto(pageOf(server, model));
  await page.getByRole("heading", { name: model, exact: true }).waitFor();
}

async function send(page, expected) {
  await button(page, "Send").click();
  return shows(region(page, "Response"), expected);
}

async function assertDrawn(picture, pixel) {
  await picture.and(picture.page().locator(":not([width='0'])")).waitFor();
  const first = (canvas) => [...canvas.getContext("2d").getImageData(0, 0, 1, 1).data];
  assert.deepEqual(await picture.evaluate(first), pixel);
}

async function assertSmall(page) {
  const { nodes, characters } = await page.locator("main").evaluate((main) => ({
    nodes: main.querySelectorAll("*").length,
    characters: [...main.querySelectorAll("textarea")].reduce(
      (sum, { value }) => sum + value.length,
      main.textContent.length,
    ),
  }));
  assert.ok(nodes < 1000 && characters < 60_000, `${nodes} nodes, ${characters} characters`);
}

test("every example answers the request that its form starts with, and classes show by name, best first", async (t) => {
  const page = await open(t, "digits");
  for (const model of readdirSync(EXAMPLES)) {
    await visit(page, model);
    await button(page, "Send").click();
    assert.match(await shows(status(page), /Done|Failed/), /^Done/, model);
    if (!["digits", "read_sketch"].includes(model)) continue;
    assert.match(
      await region(page, "Response").getByRole("listitem").nth(1).textContent(),
      /^seven +(0\.9|1 )/,
    );
  }
});

test("a language model chats, with its tokens a second, and its code gives the same words", async (t) => {
  const page = await open(t, "scripted");
  await box(page, "Message").fill(MARKUP);
  await page.keyboard.press("Enter");
  const figures = /^Done in ([\d.,]+) (m?)s · [56] tokens · ([\d.,]+) tokens a second · first after/;
  const [line, time, milli, rate] = figures.exec((await shows(status(page), figures)).replaceAll(",", ""));
  // However slow the model is, four tokens followed the first within the whole time.
  assert.ok(rate * time * (milli ? 1e-3 : 1) > 3, line);
  await shows(region(page, "Conversation"), `You${MARKUP}Model${PIECES.join("")}`);
  assert.equal(await page.locator("main img").count(), 0);
  for (const { stdout } of await runSnippets(page)) assert.match(stdout, /"Despina.*\[DONE\]/s);

  await button(page, "Complete").click();
  await send(page, PIECES.join(""));
  await button(page, "Tensors").click();
  await box(page, "text_input").waitFor();
});

test("a chat can be stopped, sends its history, outlasts a reload, and gives a refused message back", async (t) => {
  const page = await open(t, "parrot");
  await box(page, "Message").fill("on and on");
  await page.keyboard.press("Enter");
  await shows(region(page, "Conversation"), "more more");
  // Another Enter does not end the reply.
  await page.keyboard.press("Enter");
  // By key, since the growing reply moves the button from under a pointer.
  await button(page, "Stop").press("Enter");
  await shows(status(page), "Stopped after");

  await page.reload();
  await page.getByText("Settings").click();
  await box(page, "System message").fill("brief");
  await box(page, "Options").fill('{"temperature": "hot"}');
  await box(page, "Message").fill("next");
  await page.keyboard.press("Enter");
  await shows(region(page, "Error"), "'temperature'");
  await box(page, "Options").and(marked(page)).waitFor();
  assert.equal(await box(page, "Message").inputValue(), "next");
  await box(page, "Options").fill("");
  await button(page, "Send").click();
  await shows(region(page, "Conversation"), /system=brief;user=on and on;assistant=.* more;user=next;/);
  await button(page, "New chat").click();
  await region(page, "Conversation").waitFor({ state: "detached" });

  await page.evaluate("sessionStorage.setItem('other', 'x'.repeat(2e6))");
  await box(page, "Message").fill("no room");
  await button(page, "Send").click();
  await button(page, "New chat").waitFor();
  await page.reload();
  await page.getByText("The chat was too long to keep").waitFor();
});

test("lists of texts are embedded, classified, searched and ranked", async (t) => {
  const page = await open(t, "reader");
  await box(page, "Texts").fill(`a\nbb\n\n${MARKUP}`);
  await shows(fieldOf(page, "Texts"), "Sends 3 texts. Empty lines are left out.");
  await send(page, /\[1\.0, 0\.0, 0\.0\]bb \(cosine with the first: 1\)\[2\.0, /);
  assert.deepEqual(
    JSON.parse(await saved(page)).map(([length]) => length),
    [1, 2, MARKUP.length],
  );
  // Vectors as long as real ones.
  const vector = Array.from({ length: 384 }, (_, at) => at);
  const embedding = Buffer.from(Float32Array.from(vector).buffer).toString("base64");
  await page.route("**/embeddings", (route) =>
    route.fulfill({ json: { data: Array(3).fill({ embedding }) } }),
  );
  assert.equal((await send(page, "384 values")).match(/ 383\.0\]/g)?.length, 3);
  assert.deepEqual(JSON.parse(await saved(page)), Array(3).fill(vector));

  await visit(page, "sorter");
  await box(page, "Texts").fill("['a', 'bb']");
  await send(page, /^atext 1 pair 0 bbtext 2 pair 0/);
  await visit(page, "spotter");
  await send(page, "MOON: Bread needs yeast.");
  await visit(page, "ranker");
  await box(page, "Query").fill("moon");
  await choose(page, "Documents", {
    name: "a.csv",
    mimeType: "text/csv",
    buffer: Buffer.from('id,text\r\n1,bread\r\n2,"moon, moon"\r\n'),
  });
  await send(page, /^moon, moon 2 bread 0/);
  // As Excel saves "Unicode text", and CSV on Windows.
  const excel = (name, buffer) => choose(page, "Documents", { name, mimeType: "text/plain", buffer });
  await excel("a.txt", Buffer.from("\ufeffé moon\r\n", "utf16le"));
  await send(page, /^é moon 1/);
  await excel("a.csv", Buffer.from("5 \x80 moon\r\n", "latin1"));
  await button(page, "Read as Windows-1252: 5 € moon").click();
  await send(page, /^5 € moon 1/);
  assert.equal(await page.locator("main img").count(), 0);
});

test("a dropped picture is classified and a recording transcribed, by the page and by its code", async (t) => {
  const page = await open(t, "viewer");
  await button(page, "Send").click();
  await shows(fieldOf(page, "Picture"), "Choose a picture first.");
  const dataTransfer = await page.evaluateHandle(
    ([bytes, name]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([Uint8Array.from(bytes)], name, { type: "image/png" }));
      return transfer;
    },
    [[...BLUE.buffer], BLUE.name],
  );
  await fieldOf(page, "Picture").dispatchEvent("drop", { dataTransfer });
  await assertDrawn(page.getByRole("img", { name: BLUE.name }), [0, 0, 255, 255]);
  const label = `${BLUE.buffer.length} bytes`;
  await send(page, `${label} 0.9 other 0.1`);
  for (const { stdout } of await runSnippets(page, {}, { files: [BLUE] })) assert.ok(stdout.includes(label));

  await visit(page, "listener");
  const [chooser] = await Promise.all([
    page.waitForEvent("filechooser"),
    page.getByRole("button", { name: "Drop a recording" }).press("Enter"),
  ]);
  await chooser.setFiles({
    name: "a.wav",
    mimeType: "audio/wav",
    buffer: Buffer.of(0, 255, 13, 10),
  });
  await button(page, "Remove from Recording").and(page.locator(":focus")).waitFor();
  await page.locator("audio").waitFor();
  await send(page, "00ff0d0a");
  await button(page, "Python").click();
  await shows(region(page, "Code"), /v1\/audio\/transcriptions.*Path\("a.wav"\)/s);
});

test("any input takes a file, and pictures come back as pictures", async (t) => {
  const page = await open(t, "mirror");
  await choose(page, "x", { name: "x.csv", mimeType: "text/csv", buffer: Buffer.from("a;b\r\n0,5;2\r\n") });
  await choose(page, "blob", BLUE);
  await send(page, "[0.5, 2.0]");
  await assertDrawn(page.getByRole("img", { name: "same-0.png" }), [0, 0, 255, 255]);
  assert.deepEqual((await downloaded(page, "Save same-0.png")).bytes, BLUE.buffer);
  for (const { stdout } of await runSnippets(page, {}, { files: [BLUE] }))
    assert.match(stdout, /"y":\[0.5,2.0\].*PNG/);

  await box(page, "size").fill("1 1");
  await send(page, "24 × 16");
  await assertDrawn(page.getByRole("img", { name: "red 0" }), [255, 0, 0, 255]);
  await page.setViewportSize({ width: 360, height: 700 });
  await page.waitForFunction(() => document.documentElement.scrollWidth === 360);

  // [[1, 2], [3, 4]], big-endian and by columns.
  const header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }\n";
  const buffer = Buffer.from(
    `\x93NUMPY\x01\0${String.fromCharCode(header.length)}\0${header}\0\x01\0\x03\0\x02\0\x04`,
    "latin1",
  );
  await box(page, "size").fill("");
  await choose(page, "x", { name: "x.npy", mimeType: "application/octet-stream", buffer });
  await send(page, "[0][1.0, 2.0][1][3.0, 4.0]");
  await choose(page, "x", {
    name: "x.json",
    mimeType: "application/json",
    buffer: Buffer.from("[[5], [6]]"),
  });
  await send(page, "y: FP32 [2, 1]");
  assert.deepEqual(JSON.parse(await saved(page)).outputs[0].data, [5, 6]);
});

test("a paste is sent as it was meant, or not at all", async (t) => {
  const page = await open(t, "mirror");
  await box(page, "x").fill("[[1,2,3],[4,5,6]]");
  await box(page, "blob").fill("['a', 'b']");
  await shows(fieldOf(page, "x"), "Sends 6 values in the shape [2, 3].");
  await send(page, "y: FP32 [2, 3] [0][1.0, 2.0, 3.0][1][4.0, 5.0, 6.0]same: BYTES [2] [0]a[1]b");
  await box(page, "x").fill("0,5\t1,25");
  await send(page, "[0.5, 1.25]");
  await box(page, "x").fill("width,height\n1,2\n3,4");
  await send(page, "y: FP32 [2, 2] [0][1.0, 2.0][1][3.0, 4.0]");
  await box(page, "x").fill("array([[1.5, 2. ],\n       [3. , 4. ]], dtype=float32)");
  await send(page, "y: FP32 [2, 2] [0][1.5, 2.0][1][3.0, 4.0]");
  await box(page, "x").fill('"1,234.50","7"\n"8","9"');
  await box(page, "blob").fill('"a, b","c ""d"""');
  await send(page, 'y: FP32 [2, 2] [0][1234.5, 7.0][1][8.0, 9.0]same: BYTES [2] [0]a, b[1]c "d"');
  await box(page, "size").fill("3. 2.");
  await send(page, "y: FP32 [3, 2]");
  await box(page, "size").fill("");
  for (const [text, why] of [
    ["(5.00)", "negative amount"],
    ["1\t\t3", "column 2 is empty"],
    ["1,234.50", "more than one way"],
  ]) {
    await box(page, "x").fill(text);
    await shows(fieldOf(page, "x"), why);
    await button(page, "Send").click();
    await box(page, "x").and(page.locator(":focus")).waitFor();
    await region(page, "Response").waitFor({ state: "detached" });
  }
  await button(page, "Thousands: 1234.50").click();
  await send(page, "[1234.5]");

  await visit(page, "flood");
  await box(page, "count").fill("[[1, 2], [3, 4]]");
  await shows(fieldOf(page, "count"), "[2, 2] would arrive as [1, 4]");
});

test("large data keeps the page small and free, and is whole when it is copied or saved", async (t) => {
  const page = await open(t, "mirror");
  // Reading an answer seems to take an hour, which must not count as the request's time.
  // Each value seems to take a microsecond, and those that the page handles without a pause are counted.
  await page.evaluate(`{
    const [now, parse] = [performance.now.bind(performance), JSON.parse];
    let lateMs = 0;
    performance.now = () => now() + lateMs;
    JSON.parse = (text, ...rest) => ((lateMs += text.includes('"outputs"') ? 3.6e6 : 0), parse(text, ...rest));
    let run = 0;
    window.longestRun = 0;
    for (const [owner, name] of [[DataView.prototype, "getFloat32"], [Number, "isFinite"]]) {
      const real = owner[name];
      owner[name] = function (value, more) {
        if (run++ === 0) setTimeout(() => (run = 0));
        longestRun = Math.max(longestRun, run);
        lateMs += 0.001;
        return real.call(this, value, more);
      };
    }
  }`);
  async function assertPaused() {
    const run = await page.evaluate("longestRun");
    assert.ok(run > 0 && run < 80_000, `${run} values without a pause`);
  }
  await box(page, "size").fill("1000 1000");
  await send(page, "950 more rows");
  assert.doesNotMatch(await status(page).textContent(), /3,6\d\d s/);
  await assertSmall(page);
  await assertPaused();
  const [{ shape, data }] = JSON.parse(await saved(page)).outputs;
  assert.deepEqual([shape, data.length], [[1000, 1000], 1e6]);
  assert.ok(data.every((value, at) => Math.fround(value) === at / 8));
  await assertPaused();

  await box(page, "size").fill("");
  await page.evaluate((text) => navigator.clipboard.writeText(text), "0.5\t1\t2\t3\n".repeat(25_000));
  await box(page, "x").press("ControlOrMeta+a");
  await page.keyboard.press("ControlOrMeta+v");
  await send(page, "y: FP32 [25000, 4]");
  await assertSmall(page);
  await assertPaused();
  await button(page, "Copy the answer").click();
  await button(page, "Copied the answer").waitFor();
  assert.equal(
    JSON.parse(await page.evaluate("navigator.clipboard.readText()")).outputs[0].data.length,
    100_000,
  );
});

test("a fast stream of long responses is drawn seldom and in part, and saved whole", async (t) => {
  const page = await open(t, "flood");
  await box(page, "count").fill("200");
  // The responses reach the page one by one, and all within the time between two draws.
  await page.evaluate(`{
    const [ask, later] = [fetch, setTimeout];
    window.fetch = async (url, init) => {
      const answer = await ask(url, init);
      if (!String(url).endsWith("generate_stream")) return answer;
      const events = (await answer.text()).split(/(?<=\\n\\n)/);
      window.setTimeout = (run, ms) => (ms >= 16 ? 0 : later(run, ms));
      async function pull(stream) {
        await new Promise((resolve) => later(resolve));
        if (events.length > 0) stream.enqueue(new TextEncoder().encode(events.shift()));
        else stream.close();
      }
      return new Response(new ReadableStream({ pull }));
    };
    window.draws = 0;
    new MutationObserver((changes) => {
      draws += changes.some(({ target }) => target.parentElement?.closest("[aria-label=Response]"));
    }).observe(document.body, { subtree: true, childList: true, characterData: true });
  }`);
  await button(page, "Send").click();
  await shows(status(page), /Done in .* 200 responses/);
  await assertSmall(page);
  assert.ok((await page.evaluate("draws")) < 10, "it is drawn for each response");
  const lines = (await saved(page)).trim().split("\n");
  assert.deepEqual(
    lines.map((line) => JSON.parse(line).y[1023]),
    [...Array(200).keys()],
  );
});

test("an error marks its own box and clears the answer, and the code prints its reason", async (t) => {
  const page = await open(t, "mirror");
  await send(page, "[1.0]");
  await box(page, "Shape of x").fill("3");
  await box(page, "Shape of x").and(marked(page)).waitFor();
  assert.equal(await marked(page).count(), 1);
  await box(page, "Shape of x").fill("");

  for (const [name, text] of [
    ["Parameters", '{"a": [1]}'],
    ["x", "-1"],
  ]) {
    await button(page, "Reset").click();
    await send(page, "[1.0]");
    await box(page, name).fill(text);
    await button(page, "Send").click();
    await box(page, name).and(marked(page)).waitFor();
    assert.deepEqual([await marked(page).count(), await region(page, "Response").count()], [1, 0]);
  }
  for (const { stdout, stderr } of await runSnippets(page, {}, { mayFail: true }))
    assert.match(stdout + stderr, /input 'x' is negative/);

  await page.route("**/infer", (route) => route.fulfill({ body: "<html>" }), { times: 1 });
  await button(page, "Send").click();
  await shows(region(page, "Error"), "answered with HTTP 200");
  await page.route("**/infer", (route) => route.abort("connectionreset"), { times: 1 });
  await button(page, "Send").click();
  await shows(region(page, "Error"), "The server is up");
  await page.route(/\/(infer|live)$/, (route) => route.abort("connectionrefused"));
  await button(page, "Send").click();
  await shows(region(page, "Error"), "cannot be reached");
});

test("typed input outlasts Back, a reload and a restart of the server, and is kept apart from the key", async (t) => {
  const key = "inference-".repeat(4);
  const start = () =>
    serve(["mirror"], ["--http-max-input-size=1000"], { DESPINA_API_KEY: key }, { mirror: MIRROR });
  let own = await start();
  t.after(() => own.stop());
  // It holds the page's port while the server is away.
  const relay = createServer((client) => {
    pipeline(client, connect(new URL(own.url).port, "127.0.0.1"), client, () => {});
  });
  await once(relay.listen(0, "127.0.0.1"), "listening");
  t.after(() => void relay.close());
  const page = await openTab(
    t,
    browser,
    pageOf({ url: `http://127.0.0.1:${relay.address().port}` }, "mirror"),
  );
  await page.getByLabel("API key").fill(key);
  await page.keyboard.press("Enter");
  await box(page, "x").fill("3 4");
  await choose(page, "blob", { ...BLUE, buffer: Buffer.alloc(8_000_000) });
  await page.getByRole("link", { name: "All models" }).click();
  await box(page, "x").waitFor({ state: "detached" });
  await page.goBack();
  assert.equal(await box(page, "x").inputValue(), "3 4");
  await button(page, "Send").click();
  await shows(region(page, "Error"), "--http-max-input-size");

  await page.reload();
  assert.equal(await box(page, "x").inputValue(), "3 4");
  await shows(fieldOf(page, "blob"), "was not kept when the page was reloaded");
  await button(page, "Remove from blob").click();
  await own.stop();
  await page.locator("main.stale").waitFor();
  own = await start();
  await page.locator("main:not(.stale)").waitFor();
  await send(page, "[3.0, 4.0]");
  const items = await page.evaluate("Object.entries(sessionStorage)");
  assert.deepEqual(
    items.filter(([, text]) => text.includes(key)).map(([item]) => item),
    ["despina.headers"],
  );
});
