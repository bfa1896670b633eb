import assert from "node:assert/strict";
import { test } from "node:test";
import { forwardPattern } from "./forward-pattern.ts";
import { UsageError } from "./usage-error.ts";

const CASES: [pattern: string, matching: string, other: string][] = [
  ["tenant-.*", "x-tenant-id", "tenant"],
  ["tenant-.*|^priority$", "priority", "x-priority"],
  ["MY_HEADER", "my_header", "my-header"],
  ["(?i)MY_HEADER", "my_header", "my-header"],
  ["(?-i)MY_HEADER", "MY_HEADER", "my_header"],
  ["\\Ax\\-id\\z", "x-id", "ax-idz"],
  ["^x\\_\\d+$", "x_12", "x_d"],
  ["^\\Qa.b\\E+$", "a.bb", "axb"],
  ["^x-[[:digit:]_]+$", "x-1_2", "x-d"],
  ["^[^[:punct:]]+$", "abc1", "a-b"],
  ["^[\\w-.]+$", "a-b.c", "a+b"],
  ["^[]a]$", "]", "b"],
  ["^[(?P<]$", "P", "q"],
  ["^(?P<kind>a|b)-id$", "b-id", "c-id"],
  ["^\\pL+$", "abc", "a1"],
];

for (const [pattern, matching, other] of CASES) {
  test(`${pattern} means what it does in RE2`, () => {
    const regex = forwardPattern.parse(pattern);
    assert.deepEqual([regex.test(matching), regex.test(matching), regex.test(other)], [true, true, false]);
  });
}

test("a pattern that is broken, empty or beyond translation is refused", () => {
  for (const pattern of ["", "(", "*", "[a", "a(?-i)b", "\\C", "[[:^alpha:]]"]) {
    assert.throws(() => forwardPattern.parse(pattern), UsageError, pattern);
  }
});
