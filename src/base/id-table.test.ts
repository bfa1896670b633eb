import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { IdTable } from "./id-table.ts";

test("it holds what a Map would, through collisions, growth and ids beyond 32 bits", () => {
  const id = fc.tuple(fc.nat(300), fc.constantFrom(0, 2 ** 32)).map(([low, high]) => low + high);
  const agrees = (toggled) => {
    const [table, map] = [new IdTable(), new Map()];
    for (const each of toggled) {
      assert.equal(table.get(each), map.get(each));
      const had = map.delete(each);
      assert.equal(table.delete(each), had);
      if (had) continue;
      table.add(each, each);
      map.set(each, each);
    }
    assert.equal(table.size, map.size);
    assert.deepEqual(
      table.takeAll(),
      [...map.values()].sort((a, b) => a - b),
    );
    assert.deepEqual([table.size, table.takeAll()], [0, []]);
  };
  fc.assert(fc.property(fc.array(id, { maxLength: 600, size: "max" }), agrees), { seed: 1 });
});
