import assert from "node:assert/strict";
import { test } from "node:test";
import { create } from "@bufbuild/protobuf";
import { ModelConfigSchema } from "../generated/model_config_pb.ts";
import { parseShares, rolloutFolderProblems, rolloutProblems, showShares } from "./rollout.ts";
import { selectVersions } from "./versions.ts";

function configWith(settings, more = {}) {
  const parameters = Object.entries(settings).map(([key, stringValue]) => [
    `despina.${key}`,
    { stringValue },
  ]);
  return create(ModelConfigSchema, { parameters: Object.fromEntries(parameters), ...more });
}

test("a split is read as people write it", () => {
  for (const text of ["1:90,2:10", " 2 : 10 % , 1: 90%, ", "v1=90; v2=10", "1:90.00 2:10\r\n"])
    assert.equal(showShares(parseShares(text)), "1:90,2:10");
  assert.equal(showShares(parseShares("1:33.33,2:33.33,3:33.34,4:0")), "1:33.33,2:33.33,3:33.34,4:0");
});

test("a mistake in the parameters is named", () => {
  for (const [settings, message, more] of [
    [{ traffic: "1:0.9,2:0.1" }, /add up to 1\. Make them add up to 100/],
    [{ traffic: "1:99,5,2:0,5" }, /such as "1:90,2:10"/],
    [{ traffic: "1:110,2:-10" }, /such as "1:90,2:10"/],
    [{ traffic: "1:50,1:50" }, /names version 1 twice/],
    [{ traffic: "1:90,2:10", shadow: "2" }, /version 2 also has a share/],
    [{ shadow: "2,3" }, /must be one version/],
    [{ "traffic.sticky_header": "x-user: 7" }, /name of one header/],
    [{ shadow: "2", "shadow.tolerance": "tight" }, /must be a distance/],
    [{ shadow: "2", "shadow.max_requests": "0" }, /from 1 to/],
    [{ shadow: "2", "shadow.tolerance.Z": "any" }, /no output 'Z'/, { output: [{ name: "Y" }] }],
    [
      { traffic: "1:100" },
      /Set this on the model of a step/,
      { platform: "ensemble", schedulingChoice: { case: "ensembleScheduling", value: {} } },
    ],
  ]) {
    const problems = rolloutProblems(configWith(settings, more));
    assert.equal(problems.length, 1);
    assert.match(problems[0].message, message);
  }
  assert.deepEqual(rolloutProblems(configWith({ traffic: "", shadow: " " })), []);
  assert.match(
    rolloutFolderProblems(configWith({ shadow: "4" }), [1, 3])[0].message,
    /4 has no folder.*1, 3/,
  );
  assert.match(rolloutFolderProblems(configWith({ shadow: "1" }), [1])[0].message, /none would answer/);
});

test("named versions serve beside those of the policy, which passes over a shadow", () => {
  const select = (settings, kept) => selectVersions(configWith(settings), [1, 2, 3, 4], kept);
  assert.deepEqual(select({ traffic: "1:90,2:10" }), [1, 2, 4]);
  assert.deepEqual(select({ shadow: "4" }), [3, 4]);
  assert.deepEqual(select({}, [2, 9]), [2, 4]);
});
