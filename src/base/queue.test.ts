import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { Queue } from "./queue.ts";

test("a queue behaves like an array under any operations", () => {
  const operation = fc.tuple(fc.constantFrom("push", "unshift", "shift", "remove"), fc.nat());
  const property = fc.property(fc.array(operation, { maxLength: 50, size: "max" }), (operations) => {
    const queue = new Queue();
    const array = [];
    const places = [];
    for (const [kind, pick] of operations) {
      if (kind === "shift") assert.equal(queue.shift(), array.shift());
      else if (kind !== "remove") {
        array[kind](places.length);
        places.push(queue[kind](places.length));
      } else if (places.length > 0) {
        const index = array.indexOf(pick % places.length);
        assert.equal(queue.remove(places[pick % places.length]), index >= 0);
        if (index >= 0) array.splice(index, 1);
      }
      assert.deepEqual([[...queue], queue.size, queue.first?.item], [array, array.length, array[0]]);
    }
  });
  fc.assert(property, { seed: 1 });
});

test("a place in another queue is not removed", () => {
  const [mine, other] = [new Queue(), new Queue()];
  assert.equal(mine.remove(other.push("a")), false);
  assert.deepEqual([mine.size, [...other]], [0, ["a"]]);
});

test("the item being visited may be removed", () => {
  const queue = new Queue();
  const places = [0, 1, 2].map((item) => queue.push(item));
  const visited = [];
  for (const item of queue) {
    visited.push(item);
    queue.remove(places[item]);
  }
  assert.deepEqual([visited, queue.size], [[0, 1, 2], 0]);
});
