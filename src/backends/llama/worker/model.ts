import { basename } from "node:path";
import { invalid, quote } from "../../../base/status.ts";
import type { ChatFormat } from "../../../chat/format.ts";
import type { Api, Pointer, Struct } from "./api.ts";
import type { Library } from "./library.ts";
import { Vocabulary } from "./vocabulary.ts";

const METADATA_BYTES = 256;
/** The KV cache holds halves. */
const KV_ELEMENT_BYTES = 2;

/** A GGUF file that llama.cpp has opened. */
export class Model implements Disposable {
  readonly pointer: Pointer;
  readonly vocabulary: Vocabulary;
  readonly #api: Api;

  private constructor(library: Library, file: string, params: Struct) {
    const { api } = library;
    const pointer = api.llama_model_load_from_file(file, { ...api.llama_model_default_params(), ...params });
    if (!pointer) {
      throw invalid(
        `${quote(basename(file))} cannot be loaded: ${library.takeErrors()}. If its download was cut short, download it again.`,
      );
    }
    this.#api = api;
    this.pointer = pointer;
    const vocabulary = api.llama_model_get_vocab(pointer) as Pointer;
    if (api.llama_vocab_type(vocabulary) === 0) throw invalid(`${quote(basename(file))} has no tokenizer`);
    this.vocabulary = new Vocabulary(api, vocabulary);
  }

  /** Reads no weights. */
  static chatFormatOf(library: Library, file: string): ChatFormat {
    using model = new Model(library, file, { vocab_only: true, devices: deviceList([]) });
    const template = (name: string | null): string | undefined =>
      library.api.llama_model_chat_template(model.pointer, name) ?? undefined;
    const { specialTokens, controls } = model.vocabulary;
    return {
      source: template(null),
      toolSource: template("tool_use"),
      specialTokens,
      controlTokens: [...controls.keys()],
    };
  }

  static load(
    library: Library,
    file: string,
    gpus: readonly Pointer[],
    gpuLayers: number | undefined,
  ): Model {
    const n_gpu_layers = gpus.length > 0 ? (gpuLayers ?? -1) : 0;
    const model = new Model(library, file, { devices: deviceList(gpus), n_gpu_layers });
    if (model.#generatesText()) return model;
    const architecture = model.metadata("general.architecture") ?? "";
    model[Symbol.dispose]();
    throw invalid(
      `${quote(basename(file))} is a ${quote(architecture)} model that does not generate text token by token. ` +
        "For embeddings, serve the model's ONNX file.",
    );
  }

  get weightBytes(): number {
    return Number(this.#api.llama_model_size(this.pointer));
  }

  get trainedLength(): number {
    return this.#api.llama_model_n_ctx_train(this.pointer);
  }

  /** Whether some layers keep one state for a whole sequence, which cannot be wound back. */
  get isRecurrent(): boolean {
    return this.#api.llama_model_is_recurrent(this.pointer) || this.#api.llama_model_is_hybrid(this.pointer);
  }

  /** Too high where only some layers attend. Where the first has no heads, all are taken to have the most. */
  get kvBytesPerToken(): number {
    const { pointer } = this;
    const api = this.#api;
    const [width, heads] = [api.llama_model_n_embd(pointer), api.llama_model_n_head(pointer) || 1];
    const size = (part: string): number => Number(this.#own(`attention.${part}_length`) ?? width / heads);
    const kvHeads = api.llama_model_n_head_kv(pointer) || heads;
    return api.llama_model_n_layer(pointer) * kvHeads * (size("key") + size("value")) * KV_ELEMENT_BYTES;
  }

  /** For short values. */
  metadata(key: string): string | undefined {
    const buffer = Buffer.alloc(METADATA_BYTES);
    const length = this.#api.llama_model_meta_val_str(this.pointer, key, buffer, buffer.length);
    return length < 0 ? undefined : buffer.toString("utf8", 0, length);
  }

  [Symbol.dispose](): void {
    this.#api.llama_model_free(this.pointer);
  }

  #own(key: string): string | undefined {
    return this.metadata(`${this.metadata("general.architecture")}.${key}`);
  }

  #generatesText(): boolean {
    return (
      !this.#api.llama_model_has_encoder(this.pointer) &&
      !this.#api.llama_model_is_diffusion(this.pointer) &&
      this.#own("attention.causal") !== "false" &&
      !Number(this.#own("pooling_type"))
    );
  }
}

function deviceList(devices: readonly Pointer[]): BigUint64Array {
  return BigUint64Array.from([...devices, 0n]);
}
