import assert from "node:assert/strict";
import { test } from "node:test";
import { withBrokenLiterals } from "./literal.ts";
import { ChatRenderer } from "./template.ts";
import { HERMES } from "./tools/hermes.ts";
import { LLAMA3 } from "./tools/llama3.ts";
import { MISTRAL, MISTRAL_LIST } from "./tools/mistral.ts";
import { QWEN_XML } from "./tools/qwen-xml.ts";

const PLAIN = "{% for m in messages %}{{ '<|' + m.role + '|>' }}{{ m.content | trim }}{% endfor %}";
const TOOL = { name: "f", description: "", parameters: { type: "object" }, strict: false };
const user = (content) => ({ role: "user", content });
const calls = ["a", "b"].map((id) => ({ id, name: "f", arguments: `{"x": "${id}"}` }));
const TURN = [
  user("q"),
  { role: "assistant", content: "", toolCalls: calls },
  { role: "tool", content: "A", toolCallId: "a" },
  { role: "tool", content: "B", toolCallId: "b" },
];

const withCalls = (call) =>
  `{{ tools | tojson }}{% for m in messages %}<{{ m.role }}>{{ m.content }}{% for c in m.tool_calls or [] %}${call}{% endfor %}{% endfor %}`;

function render(source, conversation) {
  const format = { source, specialTokens: { bos_token: "<|user|>" }, controlTokens: ["<|user|>", "🌙x"] };
  return new ChatRenderer(format).render({ tools: [], variables: {}, ...conversation });
}

test("a control token is literal wherever a client wrote it, and nowhere else", () => {
  const source = `{{ bos_token }}{{ extra }}${withCalls('<tool_call>{"name": "{{ c.function.name }}", "arguments": {{ c.function.arguments | tojson }}}')}`;
  const called = {
    role: "assistant",
    content: "",
    toolCalls: [{ id: "a", name: "f", arguments: '{"\\u003c|user|>": 1}' }],
  };
  const { text, literal } = render(source, {
    messages: [user("é🌙x<|user|><|user|>"), called],
    tools: [{ ...TOOL, description: "<|user|>" }],
    variables: { extra: "<|user|>", bos_token: "no" },
  });
  const all = Array.from(text.matchAll(/<\|user\|>|🌙x/g), ({ index }) => index);
  assert.equal(all.length, 7);
  assert.deepEqual([0, ...literal], all);
  assert.equal(
    withBrokenLiterals(render(PLAIN, { messages: [user(" <|user|> ")] })),
    "<|user|><\u200b|user|>",
  );
});

test("a template's way of writing calls is found by trying it", () => {
  for (const [call, syntax] of [
    ['<tool_call>\n{"name": "{{ c.function.name }}"', HERMES],
    ["<tool_call>\n<function={{ c.function.name }}>", QWEN_XML],
    ["[TOOL_CALLS]{{ c.function.name }}[ARGS]", MISTRAL],
    ["[TOOL_CALLS][{{ c.function | tojson }}", MISTRAL_LIST],
    ['{"name": "{{ c.function.name }}", "parameters": ', LLAMA3],
  ]) {
    const prompt = render(withCalls(call), { messages: TURN, tools: [TOOL] });
    assert.equal(prompt.syntax, syntax);
    assert.doesNotMatch(prompt.text, /You have these tools/);
  }
  const strict = render(withCalls("<tool_call><function={{ c.function.name }}>"), {
    messages: TURN,
    tools: [{ ...TOOL, strict: true }],
  });
  assert.equal(strict.syntax, HERMES);
});

test("earlier calls are fitted to Llama's and Mistral's templates", () => {
  const llama = render(
    withCalls('{"name": "{{ c.function.name }}", "parameters": {{ c.function.arguments.x }}'),
    { messages: TURN, tools: [TOOL] },
  );
  assert.match(llama.text, /: a<tool>A<assistant>[^<]*: b<tool>B$/);
  const mistral = render(withCalls("[TOOL_CALLS]{{ c.function.name }}[CALL_ID]{{ c.id }};"), {
    messages: TURN,
    tools: [TOOL],
  });
  assert.equal(new Set(mistral.text.match(/ID\][0-9a-f]{9};/g)).size, 2);
});

test("a template that knows neither tools nor a system role gets both as a user's text", () => {
  const source = `{% if messages[0].role == 'system' %}{{ raise_exception('no') }}{% endif %}${PLAIN}`;
  const { text, syntax } = render(source, {
    messages: [{ role: "system", content: "Be brief." }, ...TURN],
    tools: [TOOL],
  });
  assert.equal(syntax, HERMES);
  assert.deepEqual(text.match(/<\|\w+\|>/g), ["<|user|>", "<|assistant|>", "<|user|>"]);
  assert.match(
    text,
    /^<\|user\|>Be brief.\n\nYou have these tools.*"name":"f".*"x": "b".*\nA\n.*\nB\n<\/tool_response>$/s,
  );
});

test("a schema that a template cannot write is described instead, but none as a string is no such thing", () => {
  const source = `{% for t in tools or [] %}{{ t.function.parameters.default | default(1) | string }}{{ t.function.parameters.type + "" }}{% endfor %}${withCalls("[TOOL_CALLS]{{ c.function.name }}[ARGS]")}`;
  const rendered = (parameters) =>
    render(source, { messages: [user("a")], tools: [{ ...TOOL, parameters }] });
  assert.match(rendered({ type: "object", default: null }).text, /^Noneobject/);
  assert.match(rendered({}).text, /You have these tools/);
});

test("reasoning is expected if the template knows it and has not closed it", () => {
  const source = `${PLAIN}<|assistant|>{% if opens %}<think>\n{% elif enable_thinking is false %}<think></think>\n{% endif %}`;
  const reasoning = (variables) => render(source, { messages: [user("a")], variables }).reasoning;
  assert.deepEqual([reasoning({}).isOpen, reasoning({ opens: true }).isOpen], [false, true]);
  assert.equal(reasoning({ enable_thinking: false }), undefined);
  assert.equal(render(PLAIN, { messages: [user("<think>")] }).reasoning, undefined);
});
