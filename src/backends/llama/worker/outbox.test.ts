import assert from "node:assert/strict";
import { test } from "node:test";
import { FakeClock } from "../../../base/testing/fake-clock.ts";
import { Outbox } from "./outbox.ts";

test("a token waits only if the next step ends within 50 ms of it, and a first or last one never", () => {
  const clock = new FakeClock();
  const outbox = new Outbox(clock);
  const sent = [];
  const step = (response, place, nextUs) => {
    clock.advanceUs(20_000);
    outbox.add(() => sent.push(response), place === "middle");
    outbox.sendBefore(nextUs);
    return sent.splice(0).join("");
  };
  assert.equal(step("a", "first", 1), "a");
  assert.deepEqual(
    [..."bcd"].map((token) => step(token, "middle", 20_000)),
    ["", "", "bcd"],
  );
  assert.equal(step("e", "middle", 50_000), "e");
  assert.deepEqual([step("f", "middle", 49_999), step("g", "last", 1)], ["", "fg"]);
});
