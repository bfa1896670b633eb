import assert from "node:assert/strict";
import { test } from "node:test";
import { compileForm } from "../../../grammar/compile.ts";
import { forXgrammar } from "./vllm-grammar.ts";

const raw = String.raw;

test("an escape cannot swallow the letters after it, and brackets in a text are no class", () => {
  assert.equal(forXgrammar(raw`r ::= "\x22age[0]\x5cx"`), raw`r ::= "\u0022age[0]\u005cx"`);
  assert.equal(forXgrammar(raw`r ::= [\x2d0-9]`), raw`r ::= [\u002d-\u002d\u0030-\u0039]`);
});

test("no range reaches beyond ASCII", () => {
  assert.equal(
    forXgrammar(raw`r ::= [\x20-\x21\x23-\ud7ff\ue000-\U0010ffff]`),
    raw`r ::= [^\u0000-\u001f\u0022-\u0022]`,
  );
  assert.equal(
    forXgrammar(`${raw`r ::= [\x61\xe8-\xe9] [\x61\xe8-\xe9]`}\n`),
    `r ::= set0 set0\n${raw`set0 ::= [\u0061-\u0061] | "\u00e8" | "\u00e9"`}\n`,
  );
});

test("a class that can be neither negated nor listed is refused, and the remedy works", () => {
  const rewrite = (pattern) => forXgrammar(compileForm({ json: { type: "string", pattern } }));
  assert.throws(() => rewrite("^[\\u4e00-\\u9fff]+$"), /'pattern'/);
  assert.match(rewrite("^[^\\n]+$"), /\[\^/);
});
