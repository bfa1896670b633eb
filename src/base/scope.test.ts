import assert from "node:assert/strict";
import { test } from "node:test";
import { Deferred } from "./deferred.ts";
import { once, Scope } from "./scope.ts";

const turn = () => new Promise(setImmediate);

test("resources go in reverse order, each after the one before has finished", async () => {
  const released = [];
  const scope = new Scope();
  scope.use({ [Symbol.dispose]: () => released.push("first") });
  scope.defer(() => released.push("second"));
  scope.use({ [Symbol.asyncDispose]: () => turn().then(() => released.push("third")) });
  await scope[Symbol.asyncDispose]();
  assert.deepEqual(released, ["third", "second", "first"]);
});

test("a release that fails does not stop the rest, and the first failure is thrown", async () => {
  let reached = false;
  const scope = new Scope();
  scope.defer(() => {
    reached = true;
  });
  scope.defer(() => Promise.reject(new Error("later")));
  scope.defer(() => assert.fail("sooner"));
  await assert.rejects(scope[Symbol.asyncDispose](), /sooner/);
  assert.equal(reached, true);
});

test("a second disposal waits for the first, and a closing scope takes nothing more", async () => {
  const slow = new Deferred();
  const events = [];
  const scope = new Scope();
  scope.defer(() => slow.promise.then(() => events.push("released")));
  const disposals = [1, 2].map((caller) => scope[Symbol.asyncDispose]().then(() => events.push(caller)));
  assert.throws(() => scope.defer(() => {}), /has closed/);
  await turn();
  slow.resolve();
  await Promise.all(disposals);
  assert.deepEqual(events, ["released", 1, 2]);
});

test("a release that disposes its own scope again does not make the others overlap it", async () => {
  const events = [];
  const scope = new Scope();
  let again;
  scope.defer(() => events.push("outer"));
  scope.defer(async () => {
    again = scope[Symbol.asyncDispose]();
    await turn();
    events.push("inner");
  });
  await scope[Symbol.asyncDispose]();
  await again;
  assert.deepEqual(events, ["inner", "outer"]);
});

test("what has been moved belongs to the new owner alone", async () => {
  let releases = 0;
  const starting = new Scope();
  starting.defer(() => releases++);
  const owner = starting.move();
  await starting[Symbol.asyncDispose]();
  assert.equal(releases, 0);
  await owner[Symbol.asyncDispose]();
  assert.equal(releases, 1);
});

test("once releases the first time only", () => {
  let releases = 0;
  const resource = once(() => releases++);
  resource[Symbol.dispose]();
  resource[Symbol.dispose]();
  assert.equal(releases, 1);
});
