import assert from "node:assert/strict";
import { test } from "node:test";
import { booleanParameter, integerParameter, parametersByOutput, stringParameter } from "./parameters.ts";
import { filled } from "./testing/configs.ts";

const withValue = (text) => filled(`parameters { key: "k" value { string_value: "${text}" } }`);

test("a parameter is read as people write it, and an absent one is undefined", () => {
  assert.equal(integerParameter(withValue(" -4 "), "k"), -4);
  assert.deepEqual(
    ["True", "yes", "0", "OFF"].map((text) => booleanParameter(withValue(text), "k")),
    [true, true, false, false],
  );
  assert.equal(stringParameter(withValue("a"), "constructor"), undefined);
});

test("a value of the wrong kind names the parameter and the model", () => {
  for (const text of ["", "1.5", "1e3", "9007199254740993"]) {
    assert.throws(() => integerParameter(withValue(text), "k"), /parameter 'k' of model 'm' .* whole number/);
  }
  assert.throws(() => booleanParameter(withValue("maybe"), "k"), /is 'maybe', but must be "true" or "false"/);
});

test("a parameter for an output that the model lacks is a problem, once its outputs are known", () => {
  const parameters = { "p.y": {}, "p.z": {}, other: {} };
  const problems = [];
  const complain = (key, message) => problems.push(`${key}: ${message}`);
  const read = (output) => [...parametersByOutput({ parameters, output }, "p.", String, complain)].join(" ");
  assert.equal(read([]), "y,p.y z,p.z");
  assert.deepEqual(problems, []);
  read([{ name: "y" }]);
  assert.deepEqual(problems, ["p.z: the model has no output 'z'. It has 'y'."]);
});
