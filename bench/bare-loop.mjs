// Greedy decoding on Despina's own llama.cpp, with no server around it: bare-loop.mjs FILE THREADS.
// Each line of input is {prompts, answerTokens}, which run as one batch. Each line of output has their results.
import { createInterface } from "node:readline";
import { koffi, loadApi } from "../dist/backends/llama/worker/api.js";
import { findBuild } from "../dist/backends/llama/worker/builds.js";

const SEQUENCES = 8;
const CONTEXT_TOKENS = 4096;
const STEP_TOKENS = 512;
const threads = Number(process.argv[3]);

const build = findBuild();
const api = loadApi(build);
api.ggml_backend_load_all_from_path(build.folder);
api.llama_backend_init();
const model = api.llama_model_load_from_file(process.argv[2], api.llama_model_default_params());
const vocabulary = api.llama_model_get_vocab(model);
const vocabularySize = api.llama_vocab_n_tokens(vocabulary);
const endings = [...Array(vocabularySize).keys()].filter((id) => api.llama_vocab_is_eog(vocabulary, id));
const context = api.llama_init_from_model(model, {
  ...api.llama_context_default_params(),
  n_ctx: CONTEXT_TOKENS,
  n_batch: CONTEXT_TOKENS,
  n_ubatch: STEP_TOKENS,
  n_seq_max: SEQUENCES,
  n_threads: threads,
  n_threads_batch: threads,
  kv_unified: true,
});
const memory = api.llama_get_memory(context);

const poolParams = Buffer.alloc(1024);
api.ggml_threadpool_params_init(poolParams, threads);
const cpu = api.ggml_backend_reg_by_name("CPU");
const newPool = api.ggml_backend_reg_get_proc_address(cpu, "ggml_threadpool_new");
const pool = koffi.call(newPool, koffi.proto("NewThreadpool", "void *", ["void *"]), poolParams);
api.llama_attach_threadpool(context, pool, pool);

/** Each sequence's number in native memory, since a batch points to it. @type {bigint} */
const ids = koffi.alloc("int32_t", SEQUENCES);
new Int32Array(koffi.view(ids, SEQUENCES * 4)).set([...Array(SEQUENCES).keys()]);
const batch = {
  n_tokens: 0,
  token: new Int32Array(CONTEXT_TOKENS),
  embd: null,
  pos: new Int32Array(CONTEXT_TOKENS),
  n_seq_id: new Int32Array(CONTEXT_TOKENS).fill(1),
  seq_id: new BigUint64Array(CONTEXT_TOKENS),
  logits: new Int8Array(CONTEXT_TOKENS),
};

/** @type {(text: string) => number[]} */
const tokenize = (text) => {
  const [bytes, tokens] = [Buffer.from(text), new Int32Array(CONTEXT_TOKENS)];
  const count = api.llama_tokenize(vocabulary, bytes, bytes.length, tokens, tokens.length, true, true);
  return [...tokens.subarray(0, count)];
};

/**
 * Puts the tokens from `start` on into the batch, and returns the index of the last.
 * @type {(sequence: number, tokens: number[], start: number, wantsLogits: boolean) => number}
 */
const add = (sequence, tokens, start, wantsLogits) => {
  for (let position = start; position < tokens.length; position++) {
    const at = batch.n_tokens++;
    batch.token[at] = tokens[position] ?? 0;
    batch.pos[at] = position;
    batch.seq_id[at] = ids + BigInt(sequence * 4);
    batch.logits[at] = Number(wantsLogits && position === tokens.length - 1);
  }
  return batch.n_tokens - 1;
};

/** @type {() => void} */
const decode = () => {
  const status = api.llama_decode(context, batch);
  if (status !== 0) throw new Error(`llama_decode returned ${status}`);
  batch.n_tokens = 0;
};

/** As with `ignore_eos`. @type {(index: number) => number} */
const likeliest = (index) => {
  const logits = new Float32Array(koffi.view(api.llama_get_logits_ith(context, index), vocabularySize * 4));
  for (const token of endings) logits[token] = Number.NEGATIVE_INFINITY;
  let best = 0;
  let largest = Number.NEGATIVE_INFINITY;
  for (let token = 0; token < logits.length; token++) {
    const logit = /** @type {number} */ (logits[token]);
    if (logit > largest) {
      largest = logit;
      best = token;
    }
  }
  return best;
};

/** Computes once what all the prompts start with, and returns its length. @type {(prompts: number[][]) => number} */
const sharePrefix = ([first = [], ...others]) => {
  const length = first.findIndex((token, at) => others.some((other) => other[at] !== token));
  if (length < 16) return 0; // Not worth a step of its own.
  add(0, first.slice(0, length), 0, false);
  decode();
  for (const at of others.keys()) api.llama_memory_seq_cp(memory, 0, at + 1, -1, -1);
  return length;
};

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {{ prompts: string[], answerTokens: number }} */
  const { prompts, answerTokens } = JSON.parse(line);
  const startMs = performance.now();
  const sequences = prompts.map(tokenize);
  const promptTokens = sequences.map((tokens) => tokens.length);
  const shared = sharePrefix(sequences);
  let firstTokenSecs = 0;
  for (let step = 0; step < answerTokens; step++) {
    const lasts = sequences.map((tokens, id) => add(id, tokens, step ? tokens.length - 1 : shared, true));
    decode();
    for (const [id, last] of lasts.entries()) sequences[id]?.push(likeliest(last));
    firstTokenSecs ||= (performance.now() - startMs) / 1000;
  }
  api.llama_memory_seq_rm(memory, -1, -1, -1);
  console.log(JSON.stringify({ promptTokens, firstTokenSecs }));
}
