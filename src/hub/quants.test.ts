import assert from "node:assert/strict";
import { test } from "node:test";
import { modelNameOf } from "../http/openai/model-ids.ts";
import { chooseQuant } from "./quants.ts";
import { parseReference } from "./reference.ts";

const choose = (paths, wanted) => chooseQuant({ label: "hf:a/b", name: "b", paths }, wanted).parts;
const named = (pattern, quants) => quants.split(" ").map((quant) => pattern.replace("*", quant));
const split = (stem) => [1, 2].map((part) => `${stem}-0000${part}-of-00002.gguf`);

test("a quantisation matches as a whole, in any case and in each publisher's style", () => {
  const quants = "BF16 F16 IQ4_XS Q4_0 Q4_0_4_4 Q4_K Q4_K_M Q4_K_S TQ1_0 MXFP4_MOE Q2_K Q2_K_L";
  for (const pattern of [
    "Qwen3-0.6B-*.gguf",
    "x.*.gguf",
    "X.i1-*.gguf",
    "x_*_imat.gguf",
    "*.gguf",
    "X-F16.*.gguf",
  ]) {
    for (const spell of [(text) => text, (text) => text.toLowerCase()]) {
      const paths = named(pattern, spell(quants));
      quants.split(" ").forEach((quant, at) => {
        for (const wanted of [quant, quant.toLowerCase(), paths[at]])
          assert.deepEqual(choose(paths, wanted), [paths[at]]);
      });
      assert.deepEqual(choose(paths), named(pattern, spell("Q4_K_M")));
    }
  }
});

test("a part of a quantisation's name matches nothing, and the error lists what there is", () => {
  const paths = [...named("X-*.gguf", "Q4_K_M BF16 IQ3_M"), "mmproj-F16.gguf", "X-F32.Q8_0.gguf"];
  for (const wanted of ["Q4_K", "Q4", "F16", "F32", "Q3_M", "K_M"])
    assert.throws(() => choose(paths, wanted), /has no model .* from BF16, IQ3_M, Q4_K_M, Q8_0$/);
});

test("a publisher's prefix may be left out, unless a file has just that name", () => {
  const paths = named("X-*.gguf", "UD-Q4_K_XL UD-Q4_K_M Q4_K_M APEX-Compact");
  assert.deepEqual(choose(paths, "q4_k_xl"), [paths[0]]);
  assert.deepEqual(choose(paths, "ud-q4_k_m"), [paths[1]]);
  assert.deepEqual(choose(paths, "Q4_K_M"), [paths[2]]);
  assert.deepEqual(choose(paths), [paths[2]]);
  assert.deepEqual(choose(paths, "compact"), [paths[3]]);
});

test("without Q4_K_M, the default is the nearest that loses no more, or the only model", () => {
  assert.deepEqual(choose(named("X-*.gguf", "F16 Q2_K Q8_0 Q5_K_M")), ["X-Q5_K_M.gguf"]);
  assert.deepEqual(choose(named("X-*.gguf", "F16 Q2_K Q8_0")), ["X-Q8_0.gguf"]);
  const companions = ["mmproj-X-Q4_K_M.gguf", "X.mmproj-f16.gguf", "imatrix_unsloth.gguf", "X.imatrix.gguf"];
  assert.deepEqual(choose([...companions, "X.gguf"]), ["X.gguf"]);
  assert.deepEqual(choose([...companions, "X-imatrix-IQ1_S.gguf"]), ["X-imatrix-IQ1_S.gguf"]);
  assert.throws(() => choose(companions), /has no GGUF model/);
});

test("a split model comes with all its parts, and gives way to a whole copy", () => {
  const parts = split("Q4_K_M/X-Q4_K_M");
  for (const wanted of [undefined, "q4_k_m", parts[1], "X-Q4_K_M-00001-of-00002.gguf"])
    assert.deepEqual(choose([...parts.toReversed(), "X-Q8_0.gguf"], wanted), parts);
  assert.deepEqual(choose([...split("Q8_0/X"), ...split("Q4_0/X")], "Q8_0"), split("Q8_0/X"));
  const both = [...split("x-q4_k_m"), "x-q4_k_m.gguf"];
  assert.deepEqual(choose(both), ["x-q4_k_m.gguf"]);
  assert.deepEqual(choose(both, both[0]), split("x-q4_k_m"));
});

test("a model that lacks a part is never the default, and is refused by name", () => {
  const paths = ["X-Q4_K_M-00001-of-00002.gguf", "X-Q8_0.gguf"];
  assert.deepEqual(choose(paths), ["X-Q8_0.gguf"]);
  assert.throws(() => choose(paths, "Q4_K_M"), /lacks the part 'X-Q4_K_M-00002-of-00002.gguf'/);
});

test("two models of one quantisation are listed, never guessed between", () => {
  const paths = ["X-1B-Q4_K_M.gguf", "X-7B-Q4_K_M.gguf", "X-7B-Q8_0.gguf"];
  for (const wanted of [undefined, "Q4_K_M"])
    assert.throws(() => choose(paths, wanted), /several models.* X-1B-Q4_K_M.gguf, X-7B-Q4_K_M.gguf$/);
  assert.deepEqual(choose(paths, "7b-q4_k_m"), [paths[1]]);
});

test("a file that was cut by bytes is explained", () => {
  for (const piece of ["X.Q8_0.gguf.part1of2", "x.Q8_0.gguf-split-a"])
    assert.throws(() => choose([piece, "X.Q2_K.gguf"], "Q8_0"), /join them with cat/);
});

test("the quantisation goes before the revision or after it, once", () => {
  const expected = { id: "a/b", revision: "refs/pr/7", quant: "Q8_0/x.gguf" };
  assert.deepEqual(parseReference("hf:a/b:Q8_0/x.gguf@refs/pr/7"), expected);
  assert.deepEqual(parseReference("hf://a/b@refs/pr/7:Q8_0/x.gguf"), expected);
  for (const text of ["hf:a/b:", "hf:a/b:F16@v1:F16", "hf:a/b:F16@", "hf::F16"])
    assert.throws(() => parseReference(text), /not the name of a hub model/);
});

test("clients may name the quantisation, and other colons stay in a name", () => {
  for (const id of [
    "a/b",
    "hf:a/b",
    "a/b:ud-Q4_K_XL",
    "a/b:BF16",
    "a/b:F16/x.gguf",
    "hf:a/b:Compact@refs/pr/7",
  ])
    assert.equal(modelNameOf(id), "b");
  for (const id of ["llama3:8b", "openai/llama3:8b"]) assert.equal(modelNameOf(id), "llama3:8b");
});
