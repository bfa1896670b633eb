import assert from "node:assert/strict";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { test } from "node:test";
import { LOOK_EVERY_US } from "../base/follow-files.ts";
import { FakeClock } from "../base/testing/fake-clock.ts";
import { until } from "../http/testing/rig.ts";
import { attribute, REMEMBERED_CALLS, RecentTenants } from "../worker/tenant-of.ts";
import { parseKeys } from "./key-file.ts";
import { KeyUse } from "./key-use.ts";
import { KeyRing } from "./keys.ts";
import { REMEMBERED_IDS } from "./sequence-ids.ts";

const [A, B] = ["a", "b"].map((letter) => `${letter.repeat(20)}==`);

async function open(text, variable = "DESPINA_API_KEY", file?) {
  const clock = new FakeClock();
  const lines = [];
  const add = (line) => lines.push(line);
  const log = { info: add, warn: add, error: add };
  const ring = await KeyRing.open({ inference: file }, { [variable]: text }, { clock, log });
  return { ring, clock, lines, use: (name) => new KeyUse(ring.accountOf(name), undefined) };
}

function waitOf(use, openSequence?) {
  try {
    use.beginCall(openSequence);
    return 0;
  } catch (refusal) {
    return refusal.retryAfterMs;
  }
}

test("settings are read as people write them, and lines without any mean what they did", () => {
  for (const line of [
    `${A} name=équipe models=a,b-* tokens=10000/min`,
    `"${A}"\tName = “équipe”  tokens=10,000/minute models="b-*, a" # note\r`,
    ` ${A} models='a', 'b-*', name=e\u0301quipe tokens=10_000 / MIN`,
  ]) {
    const [{ key, name, limits }] = parseKeys(line, "it");
    const tokens = { count: 10_000, periodUs: 60e6 };
    assert.deepEqual([key, name, limits], [A, "équipe", { models: ["a", "b-*"], tokens }]);
  }
  assert.deepEqual(
    parseKeys(`${A}, name=\n${B} # name=bob`, "it").map(({ key, name }) => name ?? key),
    [A, "name=", B],
  );
});

test("a mistyped or contradicting line is refused, and no message shows any of it", async () => {
  for (const [text, words] of [
    [`name=alice ${A}`, /is not a key/],
    [`${A}, ${B} name=alice`, /is not a key/],
    [`${A} nmae=alice`, /is not a key/],
    [`${A} name=alice model=${B}`, /unknown setting/],
    [`${A} name=alice models=x aaaaaaaa`, /between commas/],
    [`${A} name=alice models=`, /between commas/],
    [`${A} name=alice name=bob`, /twice/],
    [`${A} models=x`, /needs name=/],
    [`alice name=${"a".repeat(64)}`, /needs name=/],
    [`${A} name=alice requests=0/s`, /above 0/],
    [`${A} name=alice tokens=aaaaaaaa`, /above 0/],
    [`${A} name=alice\n${A}`, /line 2 .* repeats the key of line 1/],
    [`${A} name=alice tokens=1/s\n${B} name=alice tokens=2/s`, /line 2 .* and line 1 .* differ in tokens=/],
    [`${A} name=bbbbbbbb\nbbbbbbbb`, /is a key/],
  ]) {
    await assert.rejects(
      open(text),
      ({ message }) => words.test(message) && !/aaaa|bbbb|alice/.test(message),
    );
  }
});

test("limits that a client could escape by sending no key draw a warning", async () => {
  assert.match((await open(`${A} name=ops models=a`, "DESPINA_ADMIN_KEY")).lines[0], /sends no key/);
  assert.deepEqual((await open(`${A} name=ops`, "DESPINA_ADMIN_KEY")).lines, []);
});

test("only a star is special in a list, and an unknown route is closed to it", async () => {
  const use = (await open(`${A} name=n models=a.b,x*y*z,*-v*`)).use("n");
  assert.deepEqual(
    ["a.b", "aXb", "a.bc", "xyz", "x1y2y3z", "xz", "m-v2", "1xyz"].filter((name) => use.allows(name)),
    ["a.b", "xyz", "x1y2y3z", "m-v2"],
  );
  assert.throws(() => use.permitRoute({ group: "statistics" }, ""), /whole server/);
});

test("a quota refills evenly, and a request comes back in just when it was told to", async () => {
  const { use, clock } = await open(`${A} name=n requests=2/min`);
  assert.deepEqual([waitOf(use("n")), waitOf(use("n")), waitOf(use("n"))], [0, 0, 30_000]);
  clock.advanceUs(15e6);
  assert.equal(waitOf(use("n")), 15_000);
  clock.advanceUs(15e6);
  assert.equal(waitOf(use("n")), 0);
});

test("an open sequence borrows one period's quota, then keeps to the rate, and can always end", async () => {
  const { use, clock } = await open(`${A} name=n requests=2/min`);
  const step = () => waitOf(use("n"), "continues");
  assert.deepEqual([step(), step(), step(), step(), step()], [0, 0, 0, 0, 30_000]);
  clock.advanceUs(30e6);
  assert.deepEqual([step(), step(), waitOf(use("n"), "ends")], [0, 30_000, 0]);
});

test("the many calls of one request hold tokens once", async () => {
  const { use } = await open(`${A} name=n tokens=2000/s`);
  const rows = use("n");
  assert.deepEqual([waitOf(rows), waitOf(rows), waitOf(rows), waitOf(use("n"))], [0, 0, 0, 0]);
  rows.callEnded();
  assert.equal(waitOf(use("n")), 1000);
});

test("requests under way hold tokens, and a debt is paid off first", async () => {
  const { use } = await open(`${A} name=n tokens=2000/s`);
  const [first, second] = [use("n"), use("n")];
  assert.deepEqual([waitOf(first), waitOf(second), waitOf(use("n"))], [0, 0, 1000]);
  first.callEnded();
  assert.equal(waitOf(use("n")), 0);
  second.spendTokens("output", 7999);
  assert.equal(waitOf(use("n")), 3000);
});

test("a changed file keeps what has been spent, even by a name that was gone for a while", async (t) => {
  const folder = mkdtempSync(join(tmpdir(), "despina-keys-"));
  t.after(() => rmSync(folder, { recursive: true }));
  const file = join(folder, "keys");
  writeFileSync(file, `${A} name=n requests=1/day`);
  const { ring, clock, use } = await open(undefined, "NONE", file);
  await using _ring = ring;
  async function rewrite(text) {
    writeFileSync(file, text);
    for (let look = 0; look < 2; look++) {
      clock.advanceUs(LOOK_EVERY_US);
      await until(() => clock.pendingTimers === 1);
    }
  }
  assert.equal(waitOf(use("n")), 0);
  await rewrite(B);
  assert.equal(ring.renderMetrics(), "");
  await rewrite(`${B} name=n requests=2/day`);
  assert.deepEqual([waitOf(use("n")) > 0, waitOf(use("n")) > 0], [false, true]);
});

test("a sequence id reaches models as sent unless another name has it, and an open one is never forgotten", async () => {
  const { ring, use } = await open(`${A} name=a\n${B} name=b`);
  const given = (name, id) => use(name).sequenceId(id, "client");
  assert.deepEqual([given("a", 5n), given("a", 6n), given("b", "5")], [5n, 6n, "5"]);
  ring.sequenceIds.isOpen = (id) => id === 5n;
  const other = given("b", 5n);
  assert.ok(other !== 5n && other < 2n ** 31n);
  assert.deepEqual([given("b", 5n), use("b").sequenceId(other)], [other, other]);
  assert.notEqual(BigInt.asUintN(32, given("b", 6n + 2n ** 32n)), 6n);
  for (let n = 0; n < 2 * REMEMBERED_IDS; n++) given("a", `id${n}`);
  assert.deepEqual(
    [5n, 6n].map((id) => ring.sequenceIds.ownerOf(id) !== undefined),
    [true, false],
  );
  assert.notEqual(given("b", other), other);
  assert.notEqual(given(undefined, 5n), 5n);
});

test("a call that a model makes for several names belongs to none, and they split its tokens", async () => {
  const { ring, use } = await open(`${A} name=a\n${B} name=b`);
  const calls = ["a", "b"].map((keyName, at) => ({
    request: { sequenceId: BigInt(at + 1) },
    context: { keyName, tenant: use(keyName) },
  }));
  assert.equal(attribute(calls, 2n).keyName, "b");
  const { keyName, tenant } = attribute(calls, undefined);
  assert.ok(![undefined, "a", "b", attribute(calls, undefined).keyName].includes(keyName));
  tenant.spendTokens("input", 7);
  assert.match(ring.renderMetrics(), /"a",kind="input"} 3\n.*"b",kind="input"} 4\n/s);
  assert.throws(() => tenant.sequenceId(9n), /request\.trace/);
  assert.notEqual(attribute([], undefined).keyName, undefined);

  const recent = new RecentTenants();
  recent.add(1, calls[0]);
  assert.equal(recent.of(1).keyName, "a");
  recent.add(1 + REMEMBERED_CALLS, calls[1]);
  assert.throws(() => recent.of(1).tenant.sequenceId(9n), /too long ago/);
});
