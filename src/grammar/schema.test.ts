import assert from "node:assert/strict";
import { test } from "node:test";
import Ajv from "ajv/dist/2020.js";
import addFormats from "ajv-formats";
import fc from "fast-check";
import { compileForm } from "./compile.ts";
import { FORMATS } from "./formats.ts";
import { Grammar, seeded } from "./testing/gbnf.ts";

const ajv = addFormats(
  new Ajv({ strict: false, validateSchema: false, logger: false, code: { optimize: false } }),
);
const grammarOf = (json, lenient = false) => new Grammar(compileForm({ json, lenient }));

function assertSound(schema, grammar, seed, count) {
  const validate = ajv.compile(schema);
  const random = seeded(seed);
  for (let i = 0; i < count; i++) {
    const text = grammar.derive(random);
    assert.ok(validate(JSON.parse(text)), `${JSON.stringify(schema)} let through ${text}`);
    assert.equal(text, text.trim());
  }
}

/** Undefined if the schema is refused for one of these reasons. */
function unlessRefused(schema, reasons) {
  try {
    return grammarOf(schema);
  } catch (error) {
    assert.equal(error.code, "INVALID_ARG", error.stack);
    assert.match(error.message, reasons);
    return undefined;
  }
}

const some = (fields, requiredKeys = []) => fc.record(fields, { requiredKeys, noNullPrototype: true });
const name = fc.constantFrom("a", "b", 'c"');
const named = (value) => fc.dictionary(name, value, { noNullPrototype: true });
const count = fc.nat(3);
const bound = fc.oneof(
  fc.integer({ min: -12, max: 12 }),
  fc.constantFrom(0.25, -0.5, 1.125, 99.9, 100, -1000.01),
);
const scalar = fc.oneof(bound, fc.constantFrom(null, true, "", "a", "ab", "😀\n", "b\\c"));
const value = fc.oneof(scalar, fc.array(scalar, { maxLength: 2 }), named(scalar));
const limits = { minimum: bound, maximum: bound, exclusiveMinimum: bound, exclusiveMaximum: bound };
const numeric = fc
  .tuple(
    fc.constantFrom("number", "integer"),
    some({ ...limits, multipleOf: fc.constantFrom(2, 3, 20, 0.5, 0.25) }),
    fc.subarray([...Object.keys(limits), "multipleOf"], { maxLength: 3 }),
  )
  .map(([type, all, keys]) => ({
    type,
    ...Object.fromEntries(Object.entries(all).filter(([key]) => keys.includes(key))),
  }));
const leaf = fc.oneof(
  numeric,
  some(
    {
      type: fc.constantFrom("string", ["string", "null"]),
      minLength: count,
      maxLength: count,
      pattern: fc.constantFrom("a", "^[ab]+$", "\\\\|\\n"),
    },
    ["type"],
  ),
  some({ type: fc.constantFrom("boolean", "null", "integer"), nullable: fc.constant(true) }, ["type"]),
  some({ enum: fc.array(value, { minLength: 1, maxLength: 4 }), maxLength: count, minimum: bound }, ["enum"]),
  some({ const: value }, ["const"]),
);
const arrayOf = (item) =>
  some(
    {
      type: fc.constant("array"),
      items: item,
      prefixItems: fc.array(item, { minLength: 1, maxLength: 2 }),
      minItems: count,
      maxItems: count,
    },
    ["type"],
  );

test("whatever a random schema's grammar derives is valid", () => {
  const { schema } = fc.letrec((tie) => {
    const child = fc.oneof(
      { weight: 8, arbitrary: tie("schema") },
      { weight: 1, arbitrary: fc.constantFrom(true, false, { $ref: "#" }) },
    );
    const list = fc.array(tie("schema"), { minLength: 1, maxLength: 2 });
    const object = some(
      {
        type: fc.constant("object"),
        properties: named(child),
        required: fc.uniqueArray(name),
        additionalProperties: child,
      },
      ["type"],
    );
    const counted = fc.tuple(
      object,
      some({
        minProperties: fc.nat(1),
        maxProperties: count,
        propertyNames: fc.constantFrom({ maxLength: 1 }, { enum: ["a", "z"] }),
      }),
    );
    const combined = fc.tuple(
      fc.oneof(fc.constant({}), object),
      fc.constantFrom("anyOf", "oneOf", "allOf"),
      list,
    );
    return {
      schema: fc.oneof(
        { maxDepth: 3 },
        leaf,
        object,
        counted.map(([a, b]) => ({ ...a, ...b })),
        arrayOf(child),
        combined.map(([siblings, keyword, branches]) => ({ ...siblings, [keyword]: branches })),
        fc.tuple(tie("schema"), tie("schema")).map(([a, not]) => ({ ...a, not })),
      ),
    };
  });
  let compiled = 0;
  const runs = 500;
  fc.assert(
    fc.property(schema, fc.nat(), (json, seed) => {
      const grammar = unlessRefused(json, /no value|'oneOf'|'not'|'maxProperties'|too large/);
      if (grammar) assertSound(json, grammar, seed, 25);
      if (grammar) compiled++;
      assert.doesNotThrow(() => compileForm({ json, lenient: true }));
    }),
    { numRuns: runs },
  );
  assert.ok(compiled > runs / 3);
});

test("a value is accepted, compact or indented, exactly if it is valid", () => {
  const inOrder = (entries) =>
    Object.fromEntries(Object.entries(entries).sort(([a], [b]) => (a < b ? -1 : 1)));
  const plain = leaf.filter((json) => !/\{".*\{"/.test(JSON.stringify(json)));
  const object = some(
    { properties: named(plain).map(inOrder), required: fc.uniqueArray(name, { maxLength: 1 }) },
    ["properties"],
  ).map(({ properties, required = [] }) => ({
    type: "object",
    properties,
    required: required.filter((key) => key in properties),
    additionalProperties: false,
  }));
  const branch = fc.oneof(plain, object, arrayOf(plain));
  const schema = fc.oneof(
    branch,
    some({ anyOf: fc.array(branch, { minLength: 1, maxLength: 3 }) }, ["anyOf"]),
  );
  const values = fc.array(fc.oneof(scalar, fc.array(scalar, { maxLength: 3 }), named(scalar).map(inOrder)), {
    minLength: 60,
    maxLength: 60,
  });
  fc.assert(
    fc.property(schema, values, (json, candidates) => {
      const grammar = unlessRefused(json, /no value/);
      const validate = ajv.compile(json);
      for (const candidate of candidates) {
        for (const text of [JSON.stringify(candidate), JSON.stringify(candidate, null, 2)]) {
          assert.equal(grammar?.accepts(text) ?? false, validate(candidate), text);
        }
      }
    }),
    { numRuns: 200 },
  );
});

test("bounds hold to the last digit", () => {
  const double = fc.double({ min: 1e-3, max: 1e15, noNaN: true }).chain((x) => fc.constantFrom(x, -x));
  fc.assert(
    fc.property(double, double, fc.nat(), (a, b, seed) => {
      fc.pre(Math.abs(a - b) > 1);
      const [low, high] = [Math.min(a, b), Math.max(a, b)];
      const json = { type: "number", exclusiveMinimum: low, maximum: high };
      const grammar = grammarOf(json);
      assert.deepEqual(
        [low, high].map((x) => grammar.accepts(String(x))),
        [false, true],
      );
      assertSound(json, grammar, seed, 20);
    }),
    { numRuns: 40 },
  );
});

test("every format derives only what validates", () => {
  for (const format of FORMATS.keys()) {
    const json = { type: "string", format };
    assertSound(json, grammarOf(json), 1, 300);
  }
});

const ZOD_EMAIL =
  "^(?!\\.)(?!.*\\.\\.)([A-Za-z0-9_'+\\-\\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\\-]*\\.)+[A-Za-z]{2,}$";
const SAFE = Number.MAX_SAFE_INTEGER;
const pet = (kind) => ({
  type: "object",
  properties: { kind: { const: kind, default: kind }, age: { type: "integer" } },
});
const operation = (order) => ({
  anyOf: [
    { type: "integer" },
    ...["+", "*"].map((op) => {
      const all = { op: { const: op }, left: { $ref: "#" } };
      return {
        type: "object",
        properties: Object.fromEntries(order.map((key) => [key, all[key]])),
        required: order,
      };
    }),
  ],
});

test("schemas as libraries write them take the right values", () => {
  const many = Object.fromEntries(Array.from({ length: 40 }, (_, i) => [`p${i}`, { type: "null" }]));
  for (const [json, good, bad] of [
    [{ type: "object" }, [{}, { a: [1.5e-7, { b: null }], "": "\0" }], [[], 1]],
    [{ format: "date" }, ["2024-02-29", "2000-02-29"], ["2023-02-29", "1900-02-29", "2024-04-31"]],
    [{ format: "date-time" }, ["2024-12-31T23:59:59.123+05:30"], ["2024-12-31T23:59:59"]],
    [{ format: "hostname", maxLength: 253 }, ["a-b.example.com"], ["-a.com"]],
    [{ pattern: "^a{1,3}$", maxLength: 2 }, ["aa"], ["aaa"]],
    [{ pattern: "^a{1,3}$", maxLength: 100_000 }, ["aaa"], ["aaaa"]],
    [{ format: "duration" }, ["P1Y2M3DT4H5M6S", "PT30M", "P2W"], ["P", "PT"]],
    [{ format: "ipv6" }, ["::", "::1", "2001:db8::8a2e:370:7334", "1:2:3:4:5:6:7:8"], ["1::2::3"]],
    [
      { format: "uri", minLength: 1, maxLength: 2083 },
      ["https://example.com:80/a?b=c#d", "file:///a", "urn:a:b"],
      ["a b"],
    ],
    [
      { format: "email", pattern: ZOD_EMAIL, maxLength: 254 },
      ["a.b@example.com"],
      ["a..b@example.com", "a@b.c"],
    ],
    [{ pattern: "^\\p{L}+-?$" }, ["Ζωή-"], ["a1"]],
    [{ pattern: "^\\d\\-\\_$" }, ["1-_"], ["1"]],
    [{ type: "integer", minimum: -SAFE, maximum: SAFE }, [SAFE, -SAFE, 0], [SAFE + 1, 0.5]],
    [{ type: "integer", minimum: 1, exclusiveMinimum: true }, [2], [1]],
    [{ multipleOf: 0.01, minimum: 0 }, [0.07, 19.99, 3], [0.001, -1]],
    [{ multipleOf: 15000 }, [0, -45000], [5000]],
    [
      { minLength: 1100, maxLength: 100_000 },
      ["😀".repeat(1100), "a".repeat(100_000)],
      ["😀".repeat(1099), "a".repeat(100_001)],
    ],
    [{ items: [{ type: "null" }], additionalItems: false }, [[null]], [[null, null]]],
    [
      { propertyNames: { type: "string" }, additionalProperties: { type: "null" } },
      [{ a: null }],
      [{ a: 1 }],
    ],
    [{ properties: many }, [{ p0: null, p17: null, p39: null }, { p39: null }], [{ q: null }]],
    [{ oneOf: [pet("cat"), pet("dog")] }, [{ kind: "dog", age: 1 }], [{ age: 1 }]],
    [{ $ref: "#/definitions/a~1b", maximum: 3, definitions: { "a/b": { type: "integer" } } }, [3], [4, 2.5]],
    [operation(["op", "left"]), [{ op: "+", left: { op: "*", left: 1 } }], [{ op: "+" }]],
  ]) {
    const grammar = grammarOf(json);
    const label = (sample) => `${JSON.stringify(json)}: ${JSON.stringify(sample).slice(0, 60)}`;
    for (const sample of good) assert.ok(grammar.accepts(JSON.stringify(sample)), label(sample));
    for (const sample of bad) assert.ok(!grammar.accepts(JSON.stringify(sample)), label(sample));
  }
});

test("whitespace and digits cannot go on for ever, nor a declared name come twice", () => {
  const grammar = grammarOf({ properties: { a: { type: "number" } }, additionalProperties: true });
  for (const text of [
    '{\n\n"a":1}',
    `{"a":${"1".repeat(22)}}`,
    `{"a":0.${"1".repeat(23)}}`,
    " {}",
    '{"a":1,"a":""}',
    '{"\\u0061":""}',
  ]) {
    assert.ok(!grammar.accepts(text), text);
  }
});

test("what cannot be enforced is named with its place, or skipped if lenient", () => {
  for (const [inner, message] of [
    [{ type: "array", uniqueItems: true }, /'uniqueItems' at '#\/properties\/x\/uniqueItems'/],
    ...[
      "if",
      "contains",
      "patternProperties",
      "dependentRequired",
      "unevaluatedProperties",
      "$dynamicRef",
    ].map((keyword) => [
      { [keyword]: {} },
      new RegExp(`'#/properties/x/${keyword.replace("$", "\\$")}'.*not supported`),
    ]),
    [{ pattern: "a(?=b)" }, /'pattern'.*look-around/],
    [{ pattern: "(a)\\1" }, /'pattern'.*back-reference/],
    [{ pattern: "a\\Z" }, /'pattern'.*syntax/],
    [{ pattern: "a.{20}$" }, /'pattern'.*states/],
    [{ format: "regex" }, /'format'/],
    [{ type: "integer", multipleOf: 9973 }, /'multipleOf'.*states/],
    [{ enum: Array.from({ length: 600 }, (_, i) => String.fromCodePoint(0x4e00 + i)) }, /'enum'/],
    [{ minItems: 5000 }, /'minItems'/],
    [{ minProperties: 2 }, /'minProperties'/],
    [{ type: "str" }, /'type'.*not valid/],
    [{ oneOf: [{ type: "integer" }, { type: "number" }] }, /'oneOf'.*two of its branches/],
    [{ type: "string", not: { const: "a" } }, /'not'/],
    [{ $ref: "other.json" }, /'\$ref'.*not a JSON pointer/],
    [{ anyOf: [{ $ref: "#/properties/x" }] }, /'#\/properties\/x\/anyOf\/0\/\$ref'.*loops/],
    [{ $ref: "#" }, /no value satisfies/],
    [{ type: "integer", minimum: 0.2, maximum: 0.8 }, /no value satisfies the schema at '#\/properties\/x'/],
    [{ $id: "inner", ...operation(["left", "op"]) }, /'anyOf'.*too many alternatives/],
    [{ allOf: Array.from({ length: 30 }, () => ({ anyOf: [{ minimum: 1 }, { maximum: 2 }] })) }, /too large/],
    [7, /must be an object or a boolean/],
  ]) {
    const json = { type: "object", properties: { x: inner }, required: ["x"] };
    assert.throws(() => compileForm({ json }), { code: "INVALID_ARG", message });
    assert.deepEqual(Object.keys(JSON.parse(grammarOf(json, true).derive(seeded(1)))), ["x"]);
  }
});

test("a lenient schema of an object gives an object, whatever is in it", () => {
  const keyword = fc.constantFrom(
    "properties",
    "required",
    "enum",
    "anyOf",
    "$ref",
    "additionalProperties",
    "not",
    "maxProperties",
    "propertyNames",
    "allOf",
  );
  fc.assert(
    fc.property(fc.dictionary(keyword, fc.jsonValue({ maxDepth: 3 })), fc.nat(), (junk, seed) => {
      assert.equal(grammarOf({ ...junk, type: "object" }, true).derive(seeded(seed))[0], "{");
    }),
  );
});
