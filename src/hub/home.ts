import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join, resolve } from "node:path";
import { invalid, messageOf, quote } from "../base/status.ts";
import type { HubReport } from "./report.ts";

export interface Login {
  readonly token: string;
  /** For messages. */
  readonly name: string;
  /** It was not given for this run, so a public model must not fail by it. */
  readonly isStored: boolean;
}

const NOT_OF_A_TOKEN = /[^!-~]/;

export function isOn(value: string | undefined): boolean {
  return /^(1|true|yes|on)$/i.test(value ?? "");
}

/** Where huggingface_hub keeps its downloads. */
export function libraryCache(env: NodeJS.ProcessEnv): string {
  return expanded(env.HF_HUB_CACHE || env.HUGGINGFACE_HUB_CACHE || join(homeOf(env), "hub"), env);
}

/** The token that huggingface_hub would send. No message repeats it. */
export function findLogin(env: NodeJS.ProcessEnv, report: HubReport): Login | undefined {
  for (const name of ["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]) {
    const token = env[name]?.trim();
    if (!token) continue;
    if (NOT_OF_A_TOKEN.test(token)) throw invalid(`${name} has characters that no token has. Copy it again.`);
    return { token, name, isStored: false };
  }
  if (isOn(env.HF_HUB_DISABLE_IMPLICIT_TOKEN)) return undefined;
  const file = expanded(env.HF_TOKEN_PATH || join(homeOf(env), "token"), env);
  const name = `the login in ${quote(file)}`;
  try {
    const token = readFileSync(file, "utf8").trim();
    if (NOT_OF_A_TOKEN.test(token)) throw new Error("it has characters that no token has");
    return token ? { token, name, isStored: true } : undefined;
  } catch (error) {
    const { code = "" } = error as NodeJS.ErrnoException;
    if (!["ENOENT", "ENOTDIR"].includes(code)) report.warn(`going on without ${name}: ${messageOf(error)}`);
    return undefined;
  }
}

function homeOf(env: NodeJS.ProcessEnv): string {
  return env.HF_HOME || join(env.XDG_CACHE_HOME || "~/.cache", "huggingface");
}

/** huggingface_hub expands `~` and variables in these paths, which a Dockerfile or a unit file leaves as written. */
function expanded(path: string, env: NodeJS.ProcessEnv): string {
  return resolve(
    path
      .replace(/^~(?=\/|$)/, () => homedir())
      .replace(/\$(?:(\w+)|\{(\w+)\})/g, (whole, plain, braced) => env[plain ?? braced] ?? whole),
  );
}
