import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { AnswerReader } from "./answer-reader.ts";
import { HERMES } from "./tools/hermes.ts";
import { LLAMA3 } from "./tools/llama3.ts";
import { MISTRAL } from "./tools/mistral.ts";
import { QWEN_XML } from "./tools/qwen-xml.ts";

const properties = {
  s: { type: "string" },
  n: { type: "integer" },
  b: { anyOf: [{ type: "boolean" }, { type: "null" }] },
};
const callable = ["f", "g"].map((name) => ({ name, parameters: { properties } }));
const tools = (syntax, allowsSeveral = true) => ({ tools: { syntax, choice: { callable, allowsSeveral } } });
const THINK = { open: "<think>", close: "</think>" };
const hermes = (name, args) => `<tool_call>\n{"name": "${name}", "arguments": ${args}}\n</tool_call>`;
const TRICKY = String.raw`{"s": "}\"</tool_call>\\", "n": [1, {}]}`;

function read(layout, pieces) {
  const reader = new AnswerReader(layout);
  const joined = [];
  for (const { kind, text } of [
    ...pieces.flatMap((piece) => reader.push(piece, false)),
    ...reader.push("", true),
  ]) {
    if (joined.at(-1)?.[0] === kind && kind !== "call") joined.at(-1)[1] += text;
    else joined.push([kind, text]);
  }
  return joined.map((part) => part.join(":"));
}

const CASES = [
  [{}, " a <think> <tool_call> ", ["text: a <think> <tool_call> "]],
  [{ reasoning: THINK }, "\n<think>\na b\n</think>\n\nc ", ["reasoning:a b", "text:c "]],
  [{ reasoning: THINK }, " c <think>", ["text: c <think>"]],
  [{ reasoning: { ...THINK, isOpen: true } }, "a </thin", ["reasoning:a </thin"]],
  [{ reasoning: { ...THINK, otherwise: "<final>" } }, "<final>c", ["text:c"]],
  [
    { reasoning: THINK, ...tools(HERMES) },
    `<think>${hermes("g", "{}")}</think>${hermes("f", "{}")}`,
    [`reasoning:${hermes("g", "{}")}`, "call:f", "arguments:{}"],
  ],
  [
    tools(HERMES),
    `Well.\n${hermes("f", TRICKY)}\n${hermes("g", "{}")}\n`,
    ["text:Well.", "call:f", `arguments:${TRICKY}`, "call:g", "arguments:{}"],
  ],
  [tools(HERMES, false), hermes("f", "{}") + hermes("g", "{}"), ["call:f", "arguments:{}"]],
  [tools(HERMES), '<tool_call>{"arguments":{"n":1},"name":"f"}', ["call:f", 'arguments:{"n":1}']],
  [
    tools(HERMES),
    String.raw`<tool_call>{"name":"f","arguments":"{\"n\":1}"}`,
    ["call:f", 'arguments:{"n":1}'],
  ],
  [tools(HERMES), '<tool_call>{"name":"f"}</tool_call>', ["call:f", "arguments:{}"]],
  [tools(HERMES), '<tool_call>{"name":"f","arguments":{"n', ["call:f", 'arguments:{"n']],
  [
    tools(HERMES),
    `a ${hermes("unknown", "{}")} <tool_call> b <tool `,
    [`text:a ${hermes("unknown", "{}")} <tool_call> b <tool `],
  ],
  [
    tools(LLAMA3),
    '<|python_tag|>{"name": "f", "parameters": {"n": 1}}; {"type": "function", "name": "g", "parameters": {}}',
    ["call:f", 'arguments:{"n": 1}', "call:g", "arguments:{}"],
  ],
  [tools(LLAMA3), '{"name": "f", "age": 3}', ['text:{"name": "f", "age": 3}']],
  [tools(LLAMA3), 'So {"name": "f", "parameters": {}}', ['text:So {"name": "f", "parameters": {}}']],
  [
    tools(MISTRAL),
    '[TOOL_CALLS] [{"name": "f", "arguments": {"n": 1}, "id": "a"}, {"name": "g", "arguments": {}}]',
    ["call:f", 'arguments:{"n": 1}', "call:g", "arguments:{}"],
  ],
  [
    tools(MISTRAL),
    'a[TOOL_CALLS]f[CALL_ID]123456789[ARGS]{"n": 1}[TOOL_CALLS]g[ARGS]{}',
    ["text:a", "call:f", 'arguments:{"n": 1}', "call:g", "arguments:{}"],
  ],
  [
    tools(QWEN_XML),
    "<tool_call>\n<function=f>\n<parameter=s>\n 12\n\n</parameter>\n<parameter=n>\n12\n</parameter>\n<parameter=b>\nTrue\n</parameter>\n</function>\n</tool_call>",
    ["call:f", String.raw`arguments:{"s": " 12\n", "n": 12, "b": true}`],
  ],
];

for (const [layout, text, expected] of CASES) {
  test(`wherever it is split: ${JSON.stringify(text)}`, () => {
    assert.deepEqual(read(layout, [...text]), expected);
    const property = fc.property(fc.uniqueArray(fc.nat(text.length)), (cuts) => {
      const starts = [0, ...cuts.sort((a, b) => a - b)];
      assert.deepEqual(
        read(
          layout,
          starts.map((start, at) => text.slice(start, starts[at + 1])),
        ),
        expected,
      );
    });
    fc.assert(property);
  });
}

test("text and arguments leave as soon as they are certain", () => {
  const reader = new AnswerReader(tools(HERMES));
  const texts = (piece) => reader.push(piece, false).map(({ text }) => text);
  assert.deepEqual(texts("a <"), ["a"]);
  assert.deepEqual(texts('tool_call>{"name": "f", "arguments": {"n'), ["f", '{"n']);
});
