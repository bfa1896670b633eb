import { existsSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { homedir } from "node:os";
import { join } from "node:path";
import type { VllmSettings } from "./settings.ts";

/** Where vLLM has read the tokenizer. For a hub id that is Hugging Face's cache, which it fills as it starts. */
export async function tokenizerFolder(
  { tokenizer, revision }: VllmSettings,
  env: NodeJS.ProcessEnv,
): Promise<string | undefined> {
  if (tokenizer === undefined || existsSync(tokenizer)) return tokenizer;
  const cached = join(hubCache(env), `models--${tokenizer.replaceAll("/", "--")}`);
  // Only a branch or a tag has such a file.
  const commit = await readFile(join(cached, "refs", revision), "utf8").catch(() => revision);
  return join(cached, "snapshots", commit.trim());
}

function hubCache(env: NodeJS.ProcessEnv): string {
  const home = env.HF_HOME || join(env.XDG_CACHE_HOME || "~/.cache", "huggingface");
  const cache = env.HF_HUB_CACHE || env.HUGGINGFACE_HUB_CACHE || join(home, "hub");
  return cache.replace(/^~(?=\/|$)/, homedir);
}
