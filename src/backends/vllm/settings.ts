import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { invalid, messageOf, quote } from "../../base/status.ts";

const ENGINE_FILE = "model.json";
const LORA_FILE = "multi_lora.json";

/** What the server needs of the files that Triton's vllm backend reads. */
export interface VllmSettings {
  /** A folder or a hub id. */
  readonly tokenizer: string | undefined;
  readonly revision: string;
  readonly loras: readonly string[];
  readonly cachesPrefixes: boolean;
}

/** Throws for what the backend would not load. */
export async function readVllmSettings(directory: string, version: number): Promise<VllmSettings> {
  const read = (file: string, holds: string) => readObject(directory, join(String(version), file), holds);
  const engine = await read(ENGINE_FILE, `vLLM's engine arguments, such as {"model": "OWNER/NAME"}`);
  const first = (...keys: string[]): string | undefined =>
    keys.map((key) => engine[key]).find((value) => typeof value === "string");
  const loras = /^true$/i.test(String(engine.enable_lora))
    ? await read(LORA_FILE, "the folder of each adapter by its name, since 'enable_lora' is set")
    : {};
  return {
    tokenizer: first("tokenizer", "model"),
    revision: first("tokenizer_revision", "revision") ?? "main",
    loras: Object.keys(loras),
    cachesPrefixes: engine.enable_prefix_caching !== false,
  };
}

async function readObject(directory: string, file: string, holds: string): Promise<Record<string, unknown>> {
  const fault = (problem: string): Error =>
    invalid(`${quote(file)} ${problem}. It must be a JSON object with ${holds}.`);
  const text = await readFile(join(directory, file), "utf8").catch(({ code }) => {
    throw fault(code === "ENOENT" ? "is missing" : `cannot be read (${code})`);
  });
  let value: unknown;
  try {
    value = JSON.parse(text);
  } catch (error) {
    throw fault(`is not valid JSON: ${messageOf(error)}`);
  }
  if (typeof value !== "object" || value === null || Array.isArray(value)) throw fault("is not an object");
  return value as Record<string, unknown>;
}
