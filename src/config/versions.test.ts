import assert from "node:assert/strict";
import { test } from "node:test";
import { parse } from "./testing/configs.ts";
import { selectVersions } from "./versions.ts";

test("a policy picks among the versions that exist, by number", () => {
  const select = (policy) => selectVersions(parse(policy && `version_policy { ${policy} }`), [11, 1, 3]);
  assert.deepEqual(select(""), [11]);
  assert.deepEqual(select("latest { num_versions: 2 }"), [3, 11]);
  assert.deepEqual(select("latest { num_versions: 5 }"), [1, 3, 11]);
  assert.deepEqual(select("latest { num_versions: 0 }"), []);
  assert.deepEqual(select("all {}"), [1, 3, 11]);
  assert.deepEqual(select("specific { versions: [7, 3] }"), [3]);
});
