import assert from "node:assert/strict";
import { test } from "node:test";
import { ensemble, filled, ignoredPaths, step, X_TO_Y } from "./testing/configs.ts";
import { configProblems } from "./validate.ts";

const parameter = (key, value = "1") => `parameters { key: "${key}" value { string_value: "${value}" } }`;
const messages = (...given) =>
  configProblems(filled(X_TO_Y + parameter(...given))).map(({ message }) => message);

test("a misspelt parameter is one problem, which names the one that was meant", () => {
  for (const [meant, ...slips] of [
    ["execute_timeout_secs", "despina.execute_timeout", "despina.execution_timeout_secs"],
    ["split_batches", "despina.split_batch", "despina_split_batches", "despina.split-batches"],
    ["matryoshka", "despina.matrioska", " despina.matryoshka", "DESPINA.MATRYOSHKA"],
    ["pad.INPUT", "despina.padding.X", "despina.pda.X", "despina.pad", "despina_pad_X", "Despina.pad.X"],
    ["trim.OUTPUT", "despnia.trim.Y"],
    ["max_padding_percent", "despina.max_padding"],
    ["gate.tolerance", "despina.gate.tolerence", "despina.gates.tolerance", "despina_gate_tolerance"],
    ["gate.accept", "depsina.gate.accept"],
  ]) {
    for (const slip of slips) {
      assert.deepEqual(
        messages(slip),
        [`Despina has no such parameter. Did you mean 'despina.${meant}'?`],
        slip,
      );
    }
  }
  assert.match(messages("despina.warm_start_from_disk")[0], /Use one of .*'despina.pad.INPUT'/);
});

test("a model's own parameters are left alone", () => {
  for (const key of [
    "despite_errors",
    "destination.pad.X",
    "pad",
    "despina",
    "my.despina.x",
    "constructor",
  ]) {
    assert.deepEqual(messages(key), [], key);
  }
});

test("a bad value fails the load, and not a later request", () => {
  assert.match(messages("despina.matryoshka", "512")[0], /must be "true" or "false"/);
  assert.match(messages("despina.execute_timeout_secs", "30s")[0], /must be a number of seconds/);
  assert.deepEqual(messages("despina.execute_timeout_secs", " 2.5"), []);
});

test("a parameter on the wrong kind of model is said to have no effect", () => {
  const both = X_TO_Y + parameter("despina.split_batches") + parameter("despina.execute_timeout_secs");
  const ignored = (text) => ignoredPaths(filled(text, []));
  const steps = [step("a", "X", "Y")];
  assert.deepEqual(ignored(`backend: "python" ${both}`), ['parameters["despina.split_batches"]']);
  assert.deepEqual(ignored(ensemble(steps, `max_batch_size: 8 ${both}`)), [
    'parameters["despina.execute_timeout_secs"]',
  ]);
});

test("an example is a JSON object of values and flat lists", () => {
  const problems = (json) => messages("despina.example", json.replaceAll('"', '\\"'));
  assert.deepEqual(problems('{"X": [1, 2], "city": "Oslo"}'), []);
  for (const json of ["Oslo", "[1]", "null", '{"X": []}', '{"X": null}', '{"X": [[1]]}'])
    assert.match(problems(json)[0], /must be JSON with a value or a list for each input/, json);
});
