import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { compileForm } from "./compile.ts";
import { Grammar } from "./testing/gbnf.ts";

const grammarOf = (form) => new Grammar(compileForm(form));
const word = (minLength, maxLength) =>
  fc.string({ unit: fc.constantFrom("a", "b", "😀", "\n"), minLength, maxLength });

test("separated forms come once or more, up to their count", () => {
  const grammar = grammarOf({ separated: [{ text: "a" }, ",", 3] });
  const accepted = ["", "a", "a,", "a,a,a", "a,a,a,a"].filter((text) => grammar.run(text).accepted);
  assert.deepEqual(accepted, ["a", "a,a,a"]);
});

test("free text ends at, or never holds, the first occurrence of its marker", () => {
  fc.assert(
    fc.property(word(1, 4), fc.array(word(0, 9), { minLength: 10 }), (marker, texts) => {
      const [without, through] = [grammarOf({ textWithout: marker }), grammarOf({ textThrough: marker })];
      for (const text of texts.flatMap((text) => [text, text + marker])) {
        const at = text.indexOf(marker);
        assert.equal(without.accepts(text), at < 0);
        assert.equal(through.accepts(text), at >= 0 && at + marker.length === text.length);
      }
    }),
  );
});

const { pattern } = fc.letrec((tie) => ({
  pattern: fc.oneof(
    { maxDepth: 4 },
    fc.constantFrom("a", "b", ".", "[^a]", "[a😀]", "\\s", "\\W", "^", "$", ""),
    fc.tuple(tie("pattern"), tie("pattern")).map(([a, b]) => a + b),
    fc.tuple(tie("pattern"), tie("pattern")).map(([a, b]) => `(${a}|${b})`),
    fc.tuple(tie("pattern"), fc.constantFrom("*", "+", "?", "{2}", "{1,2}?")).map(([a, b]) => `(?:${a})${b}`),
  ),
}));

test("a regex and a pattern match what JavaScript's do", () => {
  const source = fc.oneof(
    pattern,
    fc.tuple(fc.constantFrom("=", "!"), pattern, pattern).map(([k, a, b]) => `^(?${k}${a})${b}`),
  );
  const matcher = (form) => {
    try {
      const grammar = grammarOf(form);
      return (text) => grammar.accepts(text);
    } catch (error) {
      assert.match(error.message, /^no (text|value)/);
      return () => false;
    }
  };
  fc.assert(
    fc.property(source, fc.array(word(0, 4), { minLength: 20, maxLength: 30 }), (source, texts) => {
      const [whole, within] = [
        matcher({ regex: source }),
        matcher({ json: { type: "string", pattern: source } }),
      ];
      for (const text of texts) {
        assert.equal(whole(text), new RegExp(`^(?:${source})$`, "u").test(text));
        assert.equal(within(JSON.stringify(text)), new RegExp(source, "u").test(text));
      }
    }),
    { numRuns: 300 },
  );
});

test("long text and ambiguous regexes cost few, shallow stacks", () => {
  for (const form of [{ textWithout: "aab" }, { regex: "((a|a)*)*" }, { repeat: { text: "a" } }]) {
    const { accepted, widest, deepest } = grammarOf(form).run("a".repeat(2000));
    assert.ok(accepted && widest <= 4 && deepest <= 2, JSON.stringify(form));
  }
});

test("each of 128 tools takes its own arguments, after reasoning and text", () => {
  const tools = Array.from({ length: 128 }, (_, i) => ({
    sequence: [
      { text: `tool${i}:` },
      {
        json: { properties: { n: { $ref: "#/$defs/n" } }, required: ["n"], $defs: { n: { const: i } } },
        lenient: true,
      },
    ],
  }));
  const call = { sequence: [{ textThrough: "<call>" }, { oneOf: tools }, { text: "</call>" }] };
  const grammar = grammarOf({
    sequence: [{ optional: { textThrough: "</think>" } }, { oneOf: [{ textWithout: "<call>" }, call] }],
  });
  assert.ok(grammar.accepts('hm</think>Sure.<call>tool127:{"n": 127}</call>'));
  assert.ok(grammar.accepts("Hello"));
  assert.ok(!grammar.accepts('<call>tool127:{"n": 12}</call>'));
});

test("a malformed form is refused", () => {
  const deep = Array.from({ length: 40 }).reduce((form) => ({ optional: form }), { text: "a" });
  for (const [form, message] of [
    [null, /exactly one of/],
    ["text", /exactly one of/],
    [{ text: "a", regex: "a" }, /exactly one of/],
    [{ text: "a\0" }, /NUL/],
    [{ text: "\ud800" }, /lone surrogates/],
    [{ textThrough: "" }, /1 to 256/],
    [{ json: {}, lenient: 1 }, /boolean/],
    [{ sequence: {} }, /list of forms/],
    [{ oneOf: [] }, /no text/],
    [{ repeat: { regex: "a*" } }, /empty text/],
    [{ regex: "(" }, /not a valid/],
    [{ regex: "((){9999}){9999}" }, /too long/],
    [{ regex: ".*a.{20}" }, /states|too large/],
    [{ oneOf: Array(1100).fill({ text: "a" }) }, /fewer alternatives/],
    [deep, /nested/],
  ]) {
    assert.throws(() => compileForm(form), { code: "INVALID_ARG", message });
  }
});
