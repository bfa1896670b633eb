/** llama.cpp's C interface. Its structs change between releases, so the defaults are checked against them. */
import { createRequire } from "node:module";
import { unavailable } from "../../../base/status.ts";
import type { Build } from "./builds.ts";

export const koffi: typeof import("koffi") = createRequire(import.meta.url)("koffi");

export type Pointer = bigint;
export type Struct = Record<string, unknown>;

const P = "void *";
const TEXT = "const char *";
const INT = "int32_t";
const UINT = "uint32_t";
const SIZE = "size_t";
/** As much as a main thread has: the tokenizer's regular expressions and the grammar's parser recurse. */
const STACK_BYTES = 8 * 1024 * 1024;

koffi.config({ sync_stack_size: STACK_BYTES });

function fields(type: string, names: string): Record<string, string> {
  return Object.fromEntries(names.split(" ").map((name) => [name, type]));
}

koffi.struct("ModelParams", {
  ...fields(P, "devices tensor_buft_overrides"),
  ...fields(INT, "n_gpu_layers split_mode load_mode lazy_mode main_gpu"),
  ...fields(P, "tensor_split progress_callback progress_callback_user_data kv_overrides"),
  ...fields("bool", "vocab_only check_tensors use_extra_bufts no_host no_alloc load_mtp"),
});
koffi.struct("ContextParams", {
  ...fields(UINT, "n_ctx n_batch n_ubatch n_seq_max n_rs_seq n_outputs_max n_outputs_max_per_seq"),
  ...fields(
    INT,
    "n_threads n_threads_batch ctx_type rope_scaling_type pooling_type attention_type flash_attn_type",
  ),
  ...fields(
    "float",
    "rope_freq_base rope_freq_scale yarn_ext_factor yarn_attn_factor yarn_beta_fast yarn_beta_slow",
  ),
  yarn_orig_ctx: UINT,
  defrag_thold: "float",
  ...fields(P, "cb_eval cb_eval_user_data"),
  ...fields(INT, "type_k type_v"),
  moe_cache_size: SIZE,
  ...fields(P, "abort_callback abort_callback_data"),
  ...fields("bool", "embeddings offload_kqv no_perf op_offload swa_full kv_unified"),
  samplers: P,
  n_samplers: SIZE,
  ctx_other: P,
});
koffi.struct("ChainParams", { no_perf: "bool" });
koffi.struct("Batch", { n_tokens: INT, ...fields(P, "token embd pos n_seq_id seq_id logits") });
koffi.proto("LogCallback", "void", [INT, TEXT, P]);

/** Spread through each struct, so that a field which has moved shows. */
const MODEL_DEFAULTS = {
  n_gpu_layers: -1,
  split_mode: 1,
  load_mode: -1,
  vocab_only: false,
  use_extra_bufts: true,
};
const CONTEXT_DEFAULTS = {
  n_batch: 2048,
  flash_attn_type: -1,
  defrag_thold: -1,
  type_v: 1,
  swa_full: true,
  kv_unified: false,
};

/** Each function's result, then its parameters. */
const FUNCTIONS = {
  ggml_backend_load_all_from_path: ["void", TEXT],
  ggml_backend_load: [P, TEXT],
  ggml_backend_reg_by_name: [P, TEXT],
  ggml_backend_reg_get_proc_address: [P, P, TEXT],
  ggml_backend_dev_count: [SIZE],
  ggml_backend_dev_get: [P, SIZE],
  ggml_backend_dev_type: [INT, P],
  ggml_backend_dev_description: [TEXT, P],
  ggml_backend_dev_memory: ["void", P, P, P],
  ggml_threadpool_params_init: ["void", P, INT],
  llama_backend_init: ["void"],
  llama_log_set: ["void", "LogCallback *", P],
  llama_model_default_params: ["ModelParams"],
  llama_model_load_from_file: [P, TEXT, "ModelParams"],
  llama_model_free: ["void", P],
  llama_model_get_vocab: [P, P],
  llama_model_meta_val_str: [INT, P, TEXT, P, SIZE],
  llama_model_chat_template: [TEXT, P, TEXT],
  llama_model_size: ["uint64_t", P],
  llama_model_n_ctx_train: [INT, P],
  llama_model_n_embd: [INT, P],
  llama_model_n_layer: [INT, P],
  llama_model_n_head: [INT, P],
  llama_model_n_head_kv: [INT, P],
  llama_model_n_swa: [INT, P],
  llama_model_has_encoder: ["bool", P],
  llama_model_is_recurrent: ["bool", P],
  llama_model_is_hybrid: ["bool", P],
  llama_model_is_diffusion: ["bool", P],
  llama_vocab_type: [INT, P],
  llama_vocab_n_tokens: [INT, P],
  llama_vocab_get_text: [TEXT, P, INT],
  llama_vocab_get_attr: [INT, P, INT],
  llama_vocab_is_eog: ["bool", P, INT],
  llama_vocab_bos: [INT, P],
  llama_vocab_eos: [INT, P],
  llama_vocab_get_add_bos: ["bool", P],
  llama_vocab_get_suppress_tokens: [P, P, P],
  llama_tokenize: [INT, P, P, INT, P, INT, "bool", "bool"],
  llama_token_to_piece: [INT, P, INT, P, INT, INT, "bool"],
  llama_context_default_params: ["ContextParams"],
  llama_init_from_model: [P, P, "ContextParams"],
  llama_free: ["void", P],
  llama_attach_threadpool: ["void", P, P, P],
  llama_set_n_threads: ["void", P, INT, INT],
  llama_get_memory: [P, P],
  llama_memory_seq_rm: ["bool", P, INT, INT, INT],
  llama_memory_seq_cp: ["void", P, INT, INT, INT, INT],
  llama_memory_seq_pos_min: [INT, P, INT],
  llama_decode: [INT, P, "Batch"],
  llama_synchronize: ["void", P],
  llama_get_logits_ith: [P, P, INT],
  llama_sampler_chain_init: [P, "ChainParams"],
  llama_sampler_chain_add: ["void", P, P],
  llama_sampler_init_top_k: [P, INT],
  llama_sampler_init_top_p: [P, "float", SIZE],
  llama_sampler_init_min_p: [P, "float", SIZE],
  llama_sampler_init_temp: [P, "float"],
  llama_sampler_init_dist: [P, UINT],
  llama_sampler_init_grammar: [P, P, TEXT, TEXT],
  llama_sampler_apply: ["void", P, P],
  llama_sampler_accept: ["void", P, INT],
  llama_sampler_free: ["void", P],
} as const;

interface Results {
  void: undefined;
  bool: boolean;
  [P]: Pointer | null;
  [TEXT]: string | null;
  ModelParams: Struct;
  ContextParams: Struct;
}
type ResultOf<Type> = Type extends keyof Results ? Results[Type] : number;

export type Api = {
  readonly [Name in keyof typeof FUNCTIONS]: (...args: unknown[]) => ResultOf<(typeof FUNCTIONS)[Name][0]>;
};

export function loadApi(build: Build): Api {
  // ggml's functions are found through llama's library, which links to them.
  const library = koffi.load(build.llama);
  const api = Object.fromEntries(
    Object.entries(FUNCTIONS).map(([name, [result, ...parameters]]) => [
      name,
      library.func(name, result, parameters),
    ]),
  ) as unknown as Api;
  checkDefaults(build, api.llama_model_default_params(), MODEL_DEFAULTS);
  checkDefaults(build, api.llama_context_default_params(), CONTEXT_DEFAULTS);
  return api;
}

function checkDefaults(build: Build, found: Struct, expected: Struct): void {
  const moved = Object.keys(expected).find((field) => found[field] !== expected[field]);
  if (moved) {
    throw unavailable(
      `'${build.llama}' is not the llama.cpp that Despina was written for: the default of ${moved} is ` +
        `${found[moved]}. Install Despina again.`,
    );
  }
}
