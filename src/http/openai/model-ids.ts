import type { KeyUse } from "../../access/key-use.ts";
import { quote, StatusError } from "../../base/status.ts";
import type { ModelDescription, Service } from "../../service/api.ts";

/** What a request's `model` stands for. */
export interface Named {
  readonly name: string;
  /** One of the model's adapters. */
  readonly lora?: string;
}

/** The ids of these routes: a model's name, or with `--lora-separator`, that and an adapter's. */
export class ModelIds {
  readonly #service: Service;
  readonly #separator: string | undefined;

  constructor(service: Service, loraSeparator: string | undefined) {
    this.#service = service;
    this.#separator = loraSeparator;
  }

  /** A model's own name wins. Otherwise the first separator ends the name, so an adapter's may have more. */
  read(id: string, key?: KeyUse): Named {
    const exists = (name: string): boolean => key?.allows(name) !== false && this.exists(name);
    const whole = { name: modelNameOf(id) };
    const separator = this.#separator;
    if (separator === undefined || !id.includes(separator) || exists(id)) return whole;
    const at = id.indexOf(separator);
    const name = modelNameOf(id.slice(0, at));
    return exists(name) ? { name, lora: id.slice(at + separator.length) } : whole;
  }

  write({ name, lora }: Named): string {
    return lora === undefined ? name : `${name}${this.#separator}${lora}`;
  }

  allOf({ name, loras = [] }: ModelDescription): string[] {
    return [name, ...(this.#separator === undefined ? [] : loras.map((lora) => this.write({ name, lora })))];
  }

  /** It serves, or would be looked for on demand. */
  exists(name: string): boolean {
    try {
      this.#service.checkExists(name, "");
      return true;
    } catch {
      return false;
    }
  }
}

export function checkLora({ name, loras = [] }: ModelDescription, lora: string | undefined): void {
  if (lora === undefined || loras.includes(lora)) return;
  const remedy =
    loras.length > 0
      ? `Choose one of ${loras.map(quote).join(", ")}.`
      : "Only a vllm model with 'enable_lora' and a multi_lora.json has any.";
  throw new StatusError("NOT_FOUND", `model ${quote(name)} has no LoRA adapter ${quote(lora)}. ${remedy}`);
}

/**
 * Clients of a hub's model call it `hf:OWNER/NAME` or `OWNER/NAME`, maybe with `:QUANT`. No name here has a slash,
 * but one may have a colon, as in `llama3:8b`. So without `hf:`, only what looks like a quantisation is dropped.
 */
export function modelNameOf(id: string): string {
  const [, scheme, name, quant = ""] = /^(hf:(?:\/\/)?)?[\w.-]+\/([\w.-]+)(?:@[^:]+)?:(.+)$/.exec(id) ?? [];
  if (name && (scheme || /^(UD-|i1-)?([IT]?Q|B?FP?|MXFP|NVFP)\d|\.gguf$/i.test(quant))) return name;
  return id.slice(id.lastIndexOf("/") + 1);
}
