import { type Api, koffi, type Pointer } from "./api.ts";

export const Attribute = { UNKNOWN: 1, CONTROL: 8, STRIPS_LEFT: 128, STRIPS_RIGHT: 256 } as const;

/** A model's tokens. */
export class Vocabulary {
  readonly pointer: Pointer;
  readonly size: number;
  /** The token that begins a text, or -1. */
  readonly first: number;
  readonly needsFirst: boolean;
  /** The tokens that end an answer. */
  readonly endings = new Set<number>();
  /** By their text. */
  readonly controls = new Map<string, number>();
  /** Those that the file says never to generate. */
  readonly suppressed: readonly number[];
  readonly #api: Api;
  #piece = Buffer.alloc(256);

  constructor(api: Api, pointer: Pointer) {
    this.#api = api;
    this.pointer = pointer;
    this.size = api.llama_vocab_n_tokens(pointer);
    this.first = api.llama_vocab_bos(pointer);
    this.needsFirst = api.llama_vocab_get_add_bos(pointer);
    for (let token = 0; token < this.size; token++) {
      if (api.llama_vocab_is_eog(pointer, token)) this.endings.add(token);
      if (this.has(token, Attribute.UNKNOWN | Attribute.CONTROL))
        this.controls.set(this.textOf(token), token);
    }
    this.controls.delete("");
    const count = new Int32Array(1);
    const suppressed = api.llama_vocab_get_suppress_tokens(pointer, count);
    this.suppressed = count[0] ? [...new Int32Array(koffi.view(suppressed, count[0] * 4))] : [];
  }

  /** As chat templates name them. */
  get specialTokens(): Record<string, string> {
    return {
      bos_token: this.textOf(this.first),
      eos_token: this.textOf(this.#api.llama_vocab_eos(this.pointer)),
    };
  }

  /** Valid until the next call. A control token has none unless `withControls`. */
  bytesOf(token: number, withControls: boolean): Buffer {
    const piece = this.#piece;
    const length = this.#api.llama_token_to_piece(this.pointer, token, piece, piece.length, 0, withControls);
    if (length >= 0) return piece.subarray(0, length);
    this.#piece = Buffer.alloc(-length);
    return this.bytesOf(token, withControls);
  }

  has(token: number, attributes: number): boolean {
    return (this.#api.llama_vocab_get_attr(this.pointer, token) & attributes) !== 0;
  }

  /** As the file spells it. */
  textOf(token: number): string {
    return (token >= 0 && this.#api.llama_vocab_get_text(this.pointer, token)) || "";
  }
}
