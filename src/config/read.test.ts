import assert from "node:assert/strict";
import { test } from "node:test";
import { fromText, toText } from "@bufbuild/protobuf/txtpb";
import fc from "fast-check";
import { ModelConfigSchema } from "../generated/model_config_pb.ts";
import { showDiagnostic } from "./diagnostics.ts";
import { configToJson } from "./json.ts";
import { MAX_CONFIG_BYTES, MAX_DIAGNOSTICS, parseConfig, positionOf, readConfig } from "./read.ts";
import { anyConfig } from "./testing/arbitrary.ts";
import { parse } from "./testing/configs.ts";

const CLEAN = `# café
max_batch_size: 16
input { name: "X" data_type: TYPE_INT32 dims: [2, -1] }
parameters { key: "note" value { string_value: "é#\\t" } }
`;

const problemsOf = (text) => parseConfig(Buffer.from(text), "f").diagnostics.map(showDiagnostic);

test("every spelling of the text format gives the same configuration", () => {
  const spellings = [
    `input: [{ dims: 2; dims: [-1], name: 'X'; data_type: 8 optional: False, }]; max_batch_size : 0x10,
     parameters: [{ value: { string_value: "\\303\\xa9" '#' "\\011" }, key: "note" }] model_warmup: []`,
    `max_batch_size:020 input<name:"X"data_type:TYPE_INT32 dims:[2,# here too
     - 1]> parameters { key: "note" } parameters < key: "note" value < string_value: "\\u00e9#\t" > >`,
  ];
  for (const text of spellings) assert.equal(configToJson(parse(text)), configToJson(parse(CLEAN)));
});

test("a file reads the same however an editor saved it", () => {
  const utf16 = Buffer.from(`\ufeff${CLEAN}`, "utf16le");
  const saved = [
    Buffer.from(`\ufeff${CLEAN}`),
    Buffer.from(CLEAN.replaceAll("\n", "\r\n").replaceAll(": ", ":\t")),
    Buffer.from(CLEAN.replaceAll("\n", "\r")),
    Buffer.concat([Buffer.from("# café\n", "latin1"), Buffer.from(CLEAN)]),
    Buffer.from(CLEAN.replaceAll(" ", "\u00a0")),
    utf16,
    utf16.subarray(2),
    Buffer.from(utf16).swap16(),
  ];
  for (const bytes of saved) assert.deepEqual(readConfig(bytes, "f"), parse(CLEAN));
  assert.throws(() => readConfig(Buffer.from(CLEAN, "latin1"), "f"), /f:4:48: .*save the file as UTF-8/);
});

const MISTAKES = [
  ["max_bacth_size: 4", "1:1: unknown field 'max_bacth_size'; did you mean 'max_batch_size'?"],
  ["input { dmis: 1 }", "1:9: unknown field 'dmis' in input[0]; did you mean 'dims'?"],
  ["preferred_batch_size: 4", "it belongs inside 'dynamic_batching'"],
  ["input { max_batch_size: 4 }", "a '}' may be missing before it"],
  [
    "\r\n\tinput { data_type: float32 }",
    "2:21: 'data_type' takes a DataType value, not 'float32'; did you mean TYPE_FP32?",
  ],
  ["instance_group { kind: CPU }", "did you mean KIND_CPU?"],
  ['max_batch_size: "8"', "remove the quotes"],
  ["max_batch_size: 2147483648", "a whole number from -2147483648 to 2147483647"],
  ["max_batch_size: $size", "1:17: the template placeholder '$size' was never filled in"],
  ["max_batch_size 8", "a ':' is missing after 'max_batch_size'"],
  ["max_batch_size = 8", "1:16: a field is not set with '='"],
  ["max_batch_size:\u200b8", "1:16: an invisible character (U+200B)"],
  ["max_batch_size: 2 max_batch_size: 4", "1:19: 'max_batch_size' is given twice"],
  [
    "dynamic_batching {} sequence_batching {}",
    "'sequence_batching' cannot be used together with 'dynamic_batching'",
  ],
  ["dynamic_batching {", "1:18: this '{' is never closed"],
  ["dynamic_batching {} }", "1:21: expected a field name, but found '}'"],
  ["backend: python", "put it in quotes"],
  ["backend: “python”", "typographic (smart) quotes"],
  ['backend: "python\nname: "m"', "1:10: this string does not end on its line"],
  ['name: "C:\\models"', "1:10: '\\m' is not a valid escape"],
  ['name: "C:\\😀"', "1:10: '\\😀' is not a valid escape"],
  ['name: "\\xff"', "takes text in UTF-8"],
  ["// a comment", "start each comment line with #"],
  ["input { dims: [1 2] }", "1:18: a ',' is missing"],
  ["input { dims: [1,] }", "a list cannot end with ','"],
  ["input { dims: [–1] }", "typographic dash"],
  ['input [ name: "X" ]', "put '{' and '}' around them"],
  ['parameters { key: "a" value: "b" }', "write value { string_value: ... }"],
  ['metric_tags { key: "a" value: "b" key: "c" }', "once for each pair"],
  ['{"name": "m"}', "like JSON"],
];

test("a common mistake gets one message, with its place and its remedy", () => {
  for (const [text, expected] of MISTAKES) {
    const problems = problemsOf(text);
    assert.ok(problems.length === 1 && problems[0].includes(expected), `${text} gave ${problems.join("\n")}`);
  }
});

test("all the mistakes of a file are reported at once, in order", () => {
  const places = problemsOf("nmae: 1\ninput { dims: [x] }\nbackend: // later").map(
    (line) => line.split(" ")[0],
  );
  assert.deepEqual(places, ["f:1:1:", "f:1:7:", "f:2:16:", "f:3:1:", "f:3:10:"]);
});

test("a path leads to where it was written, or to the block around it", () => {
  const parsed = parseConfig(Buffer.from(CLEAN), "f");
  const paths = ["input[0].dims[1]", "input[0].reshape", 'parameters["note"].string_value', "backend"];
  assert.deepEqual(
    paths.map((path) => Object.values(positionOf(parsed, path)).join(":")),
    ["3:51", "3:7", "4:34", "1:1"],
  );
});

test("size, depth and the number of messages are bounded", () => {
  const long = "x".repeat(MAX_CONFIG_BYTES - 8);
  assert.equal(parse(`name: "${long}"`).name, long);
  assert.match(problemsOf(`name:  "${long}"`)[0], /the limit is 1048576/);
  assert.match(problemsOf("input {".repeat(100_000)).join(), /nested more than 32 deep/);
  assert.equal(problemsOf("@ ".repeat(100_000)).length, MAX_DIAGNOSTICS);
  assert.throws(
    () => parse(`${"x".repeat(5000)}: 1 `.repeat(200)),
    ({ message }) => message.length < 20_000,
  );
});

test("whatever protobuf writes is read back exactly", () => {
  const property = fc.property(anyConfig, (config) => {
    assert.equal(configToJson(parse(toText(ModelConfigSchema, config))), configToJson(config));
  });
  fc.assert(property, { seed: 1 });
});

test("damaged text never crashes the reader, which agrees with protobuf's on what both accept", () => {
  const scraps = [..."{}[]<>:,;-#\"'\\\n\0 .019xefu$“", "\ufeff", "dims", "inf", "input", "key", ""];
  const edit = fc.tuple(fc.nat(CLEAN.length), fc.nat(3), fc.constantFrom(...scraps));
  const property = fc.property(fc.array(edit, { minLength: 1, maxLength: 3 }), (edits) => {
    const text = edits.reduce(
      (old, [at, cut, scrap]) => old.slice(0, at) + scrap + old.slice(at + cut),
      CLEAN,
    );
    const { config, diagnostics } = parseConfig(Buffer.from(text), "f");
    assert.ok(diagnostics.every(({ line, column }) => column <= text.split("\n")[line - 1].length + 1));
    let theirs;
    try {
      theirs = fromText(ModelConfigSchema, text);
    } catch {
      return;
    }
    if (diagnostics.length === 0) assert.deepEqual(config, theirs);
    else assert.match(diagnostics[0].message, /DataType/); // Theirs takes any number for an enum.
  });
  fc.assert(property, { seed: 1, numRuns: 1500 });
  fc.assert(
    fc.property(
      fc.uint8Array({ maxLength: 100 }),
      (bytes) => parseConfig(bytes, "f").diagnostics.length <= MAX_DIAGNOSTICS,
    ),
    { seed: 1, numRuns: 500 },
  );
});
