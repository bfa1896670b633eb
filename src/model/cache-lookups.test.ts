import assert from "node:assert/strict";
import { test } from "node:test";
import { Deferred } from "../base/deferred.ts";
import { unavailable } from "../base/status.ts";
import { Call } from "../contract/call.ts";
import { BLANK_REQUEST } from "../contract/inference.ts";
import { CacheLookups } from "./cache-lookups.ts";

function waiting(...names) {
  const [lookups, events] = [new CacheLookups(), []];
  const each = names.map((name) => {
    const call = new Call(BLANK_REQUEST, { respond: ({ error }) => events.push(`${name} ${error.code}`) });
    const answer = new Deferred();
    lookups.wait(call, answer.promise, () => events.push(name));
    const miss = async () => {
      answer.resolve(undefined);
      await answer.promise;
    };
    return { call, miss };
  });
  return { lookups, events, each };
}

test("calls go on in the order in which they came", async () => {
  const { events, each } = waiting("a", "b");
  await each[1].miss();
  assert.deepEqual(events, []);
  await each[0].miss();
  assert.deepEqual(events, ["a", "b"]);
});

test("a call that is cancelled or cut short ends at once, and does not go on", async () => {
  const { lookups, events, each } = waiting("a", "b");
  each[1].call.cancel();
  lookups.cutShort(unavailable("gone"));
  assert.deepEqual(events, ["b CANCELLED", "a UNAVAILABLE"]);
  for (const { miss } of each) await miss();
  assert.equal(events.length, 2);
});
