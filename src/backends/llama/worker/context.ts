import { systemClock } from "../../../base/clock.ts";
import { StatusError, unavailable } from "../../../base/status.ts";
import { OWN_PARAMETERS } from "../../../config/own-parameters.ts";
import { MAX_SEQUENCES } from "../plan.ts";
import { type Api, koffi, type Pointer } from "./api.ts";
import type { Library } from "./library.ts";
import type { Model } from "./model.ts";
import { type Decoder, MAX_STEP_TOKENS, type Row } from "./scheduler.ts";
import type { Sizes } from "./sizes.ts";
import { ThreadCount } from "./thread-count.ts";

/** More than `ggml_threadpool_params` takes. */
const THREADPOOL_PARAMS_BYTES = 1024;
/** Asking for the CPU time costs a quick step a percent, and a starved one is never quick. */
const MEASURE_EVERY_US = 30_000;
const NEW_THREADPOOL = koffi.proto("NewThreadpool", "void *", ["void *"]);

/** A model's KV cache and compute buffers. */
export class Context implements Decoder, Disposable {
  readonly sequences: number;
  readonly canRewind: boolean;
  readonly #library: Library;
  readonly #api: Api;
  readonly #pointer: Pointer;
  readonly #memory: Pointer;
  readonly #threads: ThreadCount | undefined;
  readonly #vocabularySize: number;
  /** How far back a layer with a sliding window looks. 0 if none has one. */
  readonly #window: number;
  readonly #batch = {
    n_tokens: 0,
    token: new Int32Array(MAX_STEP_TOKENS),
    embd: null,
    pos: new Int32Array(MAX_STEP_TOKENS),
    n_seq_id: new Int32Array(MAX_STEP_TOKENS).fill(1),
    seq_id: new BigUint64Array(MAX_STEP_TOKENS),
    logits: new Int8Array(MAX_STEP_TOKENS),
  };
  /** Each sequence's number in native memory, since a batch points to it. */
  readonly #ids: Pointer;
  /** Of logits, by address, since each step has them in the same places. */
  readonly #views = new Map<Pointer, Float32Array>();
  #measureAtUs = 0;

  constructor(
    library: Library,
    model: Model,
    { kvCacheTokens, slots }: Sizes,
    threads: number,
    adapts: boolean,
  ) {
    const { api } = library;
    this.canRewind = !model.isRecurrent;
    // Those beyond the slots hold finished requests' tokens, at no cost unless each needs a state.
    this.sequences = this.canRewind ? Math.min(slots * 2, MAX_SEQUENCES) : slots;
    const pointer = api.llama_init_from_model(model.pointer, {
      ...api.llama_context_default_params(),
      n_ctx: Math.max(kvCacheTokens, MAX_STEP_TOKENS),
      n_batch: MAX_STEP_TOKENS,
      n_ubatch: MAX_STEP_TOKENS,
      n_seq_max: this.sequences,
      n_outputs_max: this.sequences,
      n_threads: threads,
      n_threads_batch: threads,
      kv_unified: true,
    });
    if (!pointer) {
      throw unavailable(
        `there is no room for a KV cache of ${kvCacheTokens} tokens: ${library.takeErrors()}. ` +
          `Lower the parameter '${OWN_PARAMETERS.kvCacheTokens}', or '${OWN_PARAMETERS.gpuLayers}' on a GPU.`,
      );
    }
    this.#threads = adapts ? new ThreadCount(threads) : undefined;
    this.#library = library;
    this.#api = api;
    this.#pointer = pointer;
    this.#memory = api.llama_get_memory(pointer) as Pointer;
    this.#vocabularySize = model.vocabulary.size;
    this.#window = api.llama_model_n_swa(model.pointer);
    this.#ids = koffi.alloc("int32_t", this.sequences);
    new Int32Array(koffi.view(this.#ids, this.sequences * 4)).set([...Array(this.sequences).keys()]);
    const threadpool = newThreadpool(api, threads);
    api.llama_attach_threadpool(pointer, threadpool, threadpool);
  }

  decode(rows: readonly Row[]): (Float32Array | undefined)[] {
    const batch = this.#batch;
    let count = 0;
    const lasts = rows.map(({ sequence, position, tokens, wantsLogits }) => {
      for (const [offset, token] of tokens.entries()) {
        batch.token[count] = token;
        batch.pos[count] = position + offset;
        batch.seq_id[count] = this.#ids + BigInt(sequence * 4);
        batch.logits[count++] = Number(wantsLogits && offset === tokens.length - 1);
      }
      return wantsLogits ? count - 1 : undefined;
    });
    batch.n_tokens = count;
    const startUs = systemClock.nowUs();
    const startCpu = this.#threads && startUs >= this.#measureAtUs ? process.cpuUsage() : undefined;
    const status = this.#api.llama_decode(this.#pointer, batch);
    if (status !== 0)
      throw new StatusError("INTERNAL", `a step failed (${status}): ${this.#library.takeErrors()}`);
    // A GPU works on after the call, until logits are read, and the step is being timed.
    if (!rows.some(({ wantsLogits }) => wantsLogits)) this.#api.llama_synchronize(this.#pointer);
    if (this.#threads && startCpu) this.#adapt(this.#threads, startUs, process.cpuUsage(startCpu));
    return lasts.map((last) => (last === undefined ? undefined : this.#logits(last)));
  }

  canResume(sequence: number, length: number): boolean {
    if (this.#window === 0 || !this.canRewind) return true;
    // It is -1 once all of the sequence's window has been overwritten or removed.
    const oldest = this.#api.llama_memory_seq_pos_min(this.#memory, sequence);
    return oldest >= 0 && oldest <= Math.max(length - this.#window, 0);
  }

  truncate(sequence: number, length: number): void {
    if (!this.#api.llama_memory_seq_rm(this.#memory, sequence, length || -1, -1))
      throw new StatusError("INTERNAL", "llama.cpp cannot remove tokens from this model's KV cache");
  }

  copy(from: number, to: number, length: number): void {
    this.#api.llama_memory_seq_cp(this.#memory, from, to, -1, this.canRewind ? length : -1);
  }

  [Symbol.dispose](): void {
    this.#api.llama_free(this.#pointer);
    koffi.free(this.#ids);
  }

  #adapt(threads: ThreadCount, startUs: number, { user, system }: NodeJS.CpuUsage): void {
    const [nowUs, before] = [systemClock.nowUs(), threads.value];
    this.#measureAtUs = startUs + MEASURE_EVERY_US;
    threads.record(nowUs - startUs, user + system, nowUs);
    if (threads.value !== before) this.#api.llama_set_n_threads(this.#pointer, threads.value, threads.value);
  }

  #logits(index: number): Float32Array {
    const pointer = this.#api.llama_get_logits_ith(this.#pointer, index) as Pointer;
    const view = this.#views.get(pointer) ?? new Float32Array(koffi.view(pointer, this.#vocabularySize * 4));
    if (this.#views.size > this.sequences) this.#views.clear();
    this.#views.set(pointer, view);
    return view;
  }
}

/** It lasts as long as the process. Without one, each step would start its threads anew. */
function newThreadpool(api: Api, threads: number): Pointer {
  const params = Buffer.alloc(THREADPOOL_PARAMS_BYTES);
  api.ggml_threadpool_params_init(params, threads);
  const create = api.ggml_backend_reg_get_proc_address(
    api.ggml_backend_reg_by_name("CPU"),
    "ggml_threadpool_new",
  );
  return koffi.call(create, NEW_THREADPOOL, params);
}
