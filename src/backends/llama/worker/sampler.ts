import { invalid, StatusError } from "../../../base/status.ts";
import { type Api, koffi, type Pointer } from "./api.ts";
import { indicesOfLargest } from "./largest.ts";
import type { Library } from "./library.ts";
import type { Sampling } from "./request.ts";
import type { Vocabulary } from "./vocabulary.ts";

/** A `llama_token_data` is an id, a logit and a probability. */
const WORDS = 3;
/** Asking a grammar about every token takes longer than a step, so it is first asked about those near the best. */
const NEAR_LOGITS = [8, 16, Number.POSITIVE_INFINITY];
/** Up to this, the best are found in one pass, so that llama.cpp need not be handed the whole vocabulary. */
const MOST_PICKED = 128;

/** The tokens that a choice is made from, as llama.cpp's samplers take them. All requests share it. */
export class Candidates implements Disposable {
  readonly #api: Api;
  readonly #data: Pointer;
  readonly #ids: Int32Array;
  readonly #logits: Float32Array;
  /** A `llama_token_data_array`: the data, its size, the index of the choice, and whether it is sorted. */
  readonly #array = new BigInt64Array(4);

  constructor(api: Api, vocabularySize: number) {
    this.#api = api;
    this.#data = koffi.alloc("int32_t", vocabularySize * WORDS);
    const memory = koffi.view(this.#data, vocabularySize * WORDS * 4);
    this.#ids = new Int32Array(memory);
    this.#logits = new Float32Array(memory);
  }

  /** Those whose logit is above `floor`. */
  fill(logits: Float32Array, floor: number): void {
    const [ids, kept] = [this.#ids, this.#logits];
    let at = 0;
    for (let token = 0; token < logits.length; token++) {
      const logit = logits[token] as number;
      if (!(logit > floor)) continue;
      ids[at] = token;
      kept[at + 1] = logit;
      at += WORDS;
    }
    this.#reset(at / WORDS);
  }

  fillWith(logits: Float32Array, tokens: readonly number[]): void {
    let at = 0;
    for (const token of tokens) {
      this.#ids[at] = token;
      this.#logits[at + 1] = logits[token] as number;
      at += WORDS;
    }
    this.#reset(tokens.length);
  }

  /** Drops those that a grammar does not allow next. False if none is left. */
  restrict(grammar: Pointer): boolean {
    this.#api.llama_sampler_apply(grammar, this.#array);
    let kept = 0;
    for (let at = 0, end = Number(this.#array[1]) * WORDS; at < end; at += WORDS) {
      if (this.#logits[at + 1] !== Number.NEGATIVE_INFINITY)
        this.#ids.copyWithin(kept++ * WORDS, at, at + WORDS);
    }
    this.#reset(kept);
    return kept > 0;
  }

  choose(chain: Pointer): number {
    this.#api.llama_sampler_apply(chain, this.#array);
    return this.#ids[Number(this.#array[2]) * WORDS] as number;
  }

  [Symbol.dispose](): void {
    koffi.free(this.#data);
  }

  #reset(size: number): void {
    this.#array.set([this.#data, BigInt(size), -1n, 0n]);
  }
}

export interface SamplerParts {
  readonly library: Library;
  readonly vocabulary: Vocabulary;
  readonly candidates: Candidates;
}

/** Chooses the tokens of one answer. */
export class Sampler implements Disposable {
  readonly #parts: SamplerParts;
  readonly #settings: Sampling;
  readonly #grammar: Pointer | null;
  readonly #chain: Pointer;
  /** How often each token is in the answer, if that is penalized. */
  readonly #counts = new Map<number, number>();
  /** The start of a character that the last token left open. */
  #unfinished = Buffer.alloc(0);

  /** `grammar` is GBNF. */
  constructor(parts: SamplerParts, settings: Sampling, grammar: string | undefined) {
    const { library, vocabulary } = parts;
    const { api } = library;
    const { temperature, topK, topP, minP, seed } = settings;
    this.#parts = parts;
    this.#settings = settings;
    this.#grammar = grammar ? api.llama_sampler_init_grammar(vocabulary.pointer, grammar, "root") : null;
    if (grammar && !this.#grammar)
      throw invalid(`the form of the answer cannot be enforced: ${library.takeErrors()}`);
    this.#chain = api.llama_sampler_chain_init({ no_perf: true }) as Pointer;
    const steps = [
      api.llama_sampler_init_top_k(temperature === 0 ? 1 : topK),
      api.llama_sampler_init_temp(temperature),
      api.llama_sampler_init_top_p(topP, 1),
      api.llama_sampler_init_min_p(minP, 1),
      api.llama_sampler_init_dist(seed),
    ];
    for (const step of steps) api.llama_sampler_chain_add(this.#chain, step);
  }

  /** It changes `logits`. */
  next(logits: Float32Array): number {
    const { library, vocabulary } = this.#parts;
    this.#adjust(logits);
    let token = this.#choose(logits);
    while (this.#grammar && !this.#continuesUtf8(token)) {
      logits[token] = Number.NEGATIVE_INFINITY;
      token = this.#choose(logits);
    }
    if (this.#grammar && !vocabulary.endings.has(token))
      library.api.llama_sampler_accept(this.#grammar, token);
    const { presencePenalty, frequencyPenalty, repetitionPenalty } = this.#settings;
    if (presencePenalty || frequencyPenalty || repetitionPenalty !== 1)
      this.#counts.set(token, (this.#counts.get(token) ?? 0) + 1);
    return token;
  }

  [Symbol.dispose](): void {
    const { api } = this.#parts.library;
    api.llama_sampler_free(this.#chain);
    if (this.#grammar) api.llama_sampler_free(this.#grammar);
  }

  #adjust(logits: Float32Array): void {
    const { presencePenalty, frequencyPenalty, repetitionPenalty, logitBias, ignoreEos } = this.#settings;
    const { suppressed, endings } = this.#parts.vocabulary;
    for (const [token, count] of this.#counts) {
      const logit = logits[token] as number;
      const scaled = logit > 0 ? logit / repetitionPenalty : logit * repetitionPenalty;
      logits[token] = scaled - presencePenalty - frequencyPenalty * count;
    }
    for (const [token, bias] of logitBias) logits[token] = (logits[token] as number) + bias;
    for (const token of suppressed) logits[token] = Number.NEGATIVE_INFINITY;
    // A finished form allows nothing but an ending.
    if (ignoreEos && !this.#grammar) for (const token of endings) logits[token] = Number.NEGATIVE_INFINITY;
  }

  /** A grammar takes overlong and surrogate sequences for characters, which the answer's text would not have. */
  #continuesUtf8(token: number): boolean {
    const bytes = Buffer.concat([this.#unfinished, this.#parts.vocabulary.bytesOf(token, true)]);
    try {
      const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: true });
      this.#unfinished = bytes.subarray(Buffer.byteLength(text));
      return true;
    } catch {
      return false;
    }
  }

  #choose(logits: Float32Array): number {
    const { candidates } = this.#parts;
    const { temperature, topK } = this.#settings;
    const picks = temperature > 0 && topK > 0 && topK <= MOST_PICKED;
    const top = indicesOfLargest(logits, picks ? topK : 1);
    const best = top[0] ?? 0;
    if (!Number.isFinite(logits[best]))
      throw new StatusError("INTERNAL", "the model's logits are not numbers");
    let token = best;
    if (temperature > 0) {
      if (picks) candidates.fillWith(logits, top);
      else candidates.fill(logits, Number.NEGATIVE_INFINITY);
      token = candidates.choose(this.#chain);
    }
    if (!this.#grammar) return token;
    candidates.fillWith(logits, [token]);
    if (candidates.restrict(this.#grammar)) return token;
    for (const near of NEAR_LOGITS) {
      candidates.fill(logits, (logits[best] as number) - near);
      if (candidates.restrict(this.#grammar)) return candidates.choose(this.#chain);
    }
    throw invalid("the model has no token that can continue the answer in the form that was asked for");
  }
}
