import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { LOOK_EVERY_US } from "../base/follow-files.ts";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { until } from "../http/testing/rig.ts";
import { Access } from "./access.ts";
import { KeyRing } from "./keys.ts";

const [A, B, ADMIN] = ["a", "b", "z"].map((letter) => `${letter.repeat(20)}+/==`);
const LOAD = { group: "model-repository" };
const INFER = { group: "inference" };

async function open(t, env, content?) {
  const folder = mkdtempSync(join(tmpdir(), "despina-keys-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const file = join(folder, "keys");
  if (content !== undefined) writeFileSync(file, content);
  const clock = new FakeClock();
  const lines = [];
  const log = Object.fromEntries(
    ["info", "warn", "error"].map((level) => [level, (line) => lines.push(line)]),
  );
  const keys = await KeyRing.open({ inference: content === undefined ? undefined : file }, env, {
    clock,
    log,
  });
  t.after(async () => {
    await keys[Symbol.asyncDispose]();
    assert.equal(clock.pendingTimers, 0);
  });
  async function look(times) {
    for (let n = 0; n < times; n++) {
      clock.advanceUs(LOOK_EVERY_US);
      await until(() => clock.pendingTimers === 1);
    }
  }
  const access = new Access(new Map(), keys);
  const codeOf = (rule, authorization) => access.refusal(rule, { authorization })?.code;
  return { keys, file, lines, look, access, codeOf };
}

test("a file of keys works however it was saved", async (t) => {
  const windows = `\ufeff${A}\r\n${B}\r\n`;
  for (const content of [
    `${A}\n${B}`,
    `${A}\r${B}\r`,
    windows,
    Buffer.from(windows, "utf16le"),
    Buffer.from(windows, "utf16le").swap16(),
    Buffer.from(`# cl\xe9s, 2 of them\n\n\t${A}\t# web, mobile\n  ${B}  \n\n`, "latin1"),
    `"${A}", “${B}”\u00a0,`,
  ]) {
    const { keys, lines } = await open(t, {}, content);
    assert.deepEqual(
      [A, B, "", "#", "web", A.slice(0, -1)].filter((key) => keys.find(key)),
      [A, B],
    );
    assert.deepEqual(lines, []);
  }
});

test("a source without a key stops the start, and no message shows what it held", async (t) => {
  for (const [env, content, words] of [
    [{ DESPINA_API_KEY: "" }, undefined, /DESPINA_API_KEY holds no key/],
    [{ DESPINA_ADMIN_KEY: " \n" }, undefined, /DESPINA_ADMIN_KEY holds no key/],
    [{}, "# none yet\n", /--api-key-file '.*' holds no key/],
    [{}, `${B}\nalice ${A}`, /line 2 of --api-key-file/],
    [{}, `DESPINA_API_KEY=${A}`, /line 1 of/],
    [{}, `["${A}"]`, /line 1 of/],
  ]) {
    await assert.rejects(
      open(t, env, content),
      ({ message }) => words.test(message) && !message.includes("aaaa"),
    );
  }
  await assert.rejects(
    KeyRing.open({ admin: "secret" }, {}, {}),
    ({ message }) => /cannot read --admin-key-file: ENOENT/.test(message) && !message.includes("secret"),
  );
  assert.match((await open(t, { DESPINA_API_KEY: "test" })).lines[0], /short enough to guess/);
});

test("a changed file takes over once it has rested, and a broken one changes nothing", async (t) => {
  const { keys, file, lines, look } = await open(t, { DESPINA_API_KEY: ADMIN }, A);
  const valid = () => [A, B, ADMIN].filter((key) => keys.find(key));
  writeFileSync(file, `${B}\n`);
  await look(1);
  assert.deepEqual(valid(), [A, ADMIN]);
  await look(1);
  assert.deepEqual(valid(), [B, ADMIN]);
  for (const breakIt of [() => writeFileSync(file, ""), () => rmSync(file)]) {
    breakIt();
    await look(4);
    assert.deepEqual(valid(), [B, ADMIN]);
  }
  assert.equal(lines.filter((line) => line.includes("the old one stays")).length, 2);
  writeFileSync(file, A);
  await look(2);
  assert.deepEqual(valid(), [A, ADMIN]);
});

test("an inference key alone closes administration, and an admin key alone leaves inference open", async (t) => {
  const { codeOf } = await open(t, { DESPINA_API_KEY: `${A},${B}` });
  assert.deepEqual(
    [`Bearer ${A}`, `bearer  ${B}`, A, `Basic ${A}`, "Bearer ", `Bearer ${A} ${A}`].map((x) =>
      codeOf(INFER, x),
    ),
    [undefined, undefined, ...Array(4).fill("UNAUTHENTICATED")],
  );
  assert.deepEqual([codeOf(LOAD), codeOf(LOAD, `Bearer ${A}`)], ["UNAUTHENTICATED", "PERMISSION_DENIED"]);

  const admin = await open(t, { DESPINA_ADMIN_KEY: ADMIN });
  assert.deepEqual(
    [admin.codeOf(INFER, "Bearer none"), admin.codeOf(LOAD), admin.codeOf(LOAD, `Bearer ${ADMIN}`)],
    [undefined, "UNAUTHENTICATED", undefined],
  );
});

test("Triton's restrictions apply on top of keys", async (t) => {
  const { keys } = await open(t, { DESPINA_ADMIN_KEY: ADMIN });
  const access = new Access(new Map([[LOAD.group, { header: "team", value: "ops" }]]), keys);
  const authorization = `Bearer ${ADMIN}`;
  assert.deepEqual(
    [{ team: "ops" }, { authorization }, { team: "ops", authorization }].map(
      (h) => access.refusal(LOAD, h)?.code,
    ),
    ["UNAUTHENTICATED", "RESTRICTED", undefined],
  );
});

test("with keys, a forward pattern loses Authorization and nothing else", async (t) => {
  const { access } = await open(t, { DESPINA_API_KEY: A });
  const names = ["authorization", "AUTHORization", "x-authorization", "authorization-2", "tenant", "Tenant"];
  for (const pattern of [/.*/iu, /^ten|ion$/u, /(t).*\1/iu, /ORiz/u]) {
    const matching = (regex) => names.filter((name) => name.search(regex) >= 0);
    assert.deepEqual(
      matching(access.forwardable(pattern)),
      matching(pattern).filter((n) => n.length !== 13),
    );
    assert.equal(new Access(new Map()).forwardable(pattern), pattern);
  }
});

test("administration is for the server's own pages and names", () => {
  const access = new Access(new Map(), undefined, ["models.example.com", "ops.example.com:8443"]);
  const LOOPBACK = { listenAddress: "127.0.0.1", localAddress: "127.0.0.1" };
  const EVERY = { listenAddress: "::", localAddress: "::ffff:127.0.0.1" };
  const NETWORK = { listenAddress: "0.0.0.0", localAddress: "192.0.2.1" };
  for (const [arrival, host, origin, allowed] of [
    [LOOPBACK, undefined, undefined, true],
    [LOOPBACK, "LocalHost.:8000", undefined, true],
    [LOOPBACK, "[::1]", undefined, true],
    [LOOPBACK, "[::1]:8000", "http://[::1]:8000", true],
    [LOOPBACK, "localhost:80", "http://localhost", true],
    [LOOPBACK, "ops.example.com", undefined, true],
    [LOOPBACK, "127.0.0.1:8000", "https://models.example.com", true],
    [LOOPBACK, "127.0.0.1:8000", "https://ops.example.com:8443", true],
    [LOOPBACK, "127.0.0.1:8000", "https://ops.example.com", false],
    [LOOPBACK, "localhost:8000", "http://localhost:3000", false],
    [LOOPBACK, "localhost:8000", "null", false],
    [LOOPBACK, undefined, "", false],
    [LOOPBACK, "other.example:8000", undefined, false],
    [LOOPBACK, "localhost.other.example", undefined, false],
    [LOOPBACK, "127.0.0.1.other.example", undefined, false],
    [LOOPBACK, "other.example:8000", "http://other.example:8000", false],
    [EVERY, "other.example:8000", undefined, true],
    [EVERY, "other.example:8000", "http://other.example:8000", false],
    [NETWORK, "gpu-box:8000", "http://gpu-box:8000", true],
    [NETWORK, "gpu-box:8000", "http://other.example", false],
  ]) {
    const codeOf = (rule) => access.refusal(rule, { host, origin }, () => arrival)?.code;
    assert.equal(codeOf(LOAD), allowed ? undefined : "PERMISSION_DENIED", `${host} ${origin}`);
    assert.equal(codeOf(INFER), undefined);
  }
});
