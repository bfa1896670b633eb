import assert from "node:assert/strict";
import { test } from "node:test";
import { RERANKING } from "./reranking.ts";
import { TASKS } from "./table.ts";

const HEAD = "XLMRobertaForSequenceClassification";
const ONE_LABEL = { id2label: { 0: "LABEL_0" } };
const CASES = [
  ["reranking", "feature-extraction", HEAD, ONE_LABEL, ["model.safetensors"]],
  ["reranking", "sentence-similarity", HEAD, ONE_LABEL, ["pytorch_model.bin"]],
  ["embedding", "feature-extraction", HEAD, ONE_LABEL, ["model.onnx"]],
  ["embedding", "sentence-similarity", HEAD, ONE_LABEL, ["modules.json"]],
  ["embedding", "feature-extraction", HEAD, {}, []],
  ["embedding", "feature-extraction", "BertModel", ONE_LABEL, []],
];

test("a head that gives one score makes a reranker, though its page speaks of embeddings", () => {
  for (const [expected, tag, architecture, labels, paths] of CASES) {
    const clues = { paths, tag, architecture, config: { ...labels, architectures: [architecture] } };
    assert.equal(TASKS.find((task) => task.detect(clues))?.name, expected, JSON.stringify(clues));
  }
});

test("a reranker that generates its verdict is refused before any file is read", async () => {
  const source = { files: { label: "hf:acme/judge" }, config: { architectures: ["Qwen3ForCausalLM"] } };
  await assert.rejects(RERANKING.fromSafetensors(source), /hf:acme\/judge ranks by generating a word/);
});
