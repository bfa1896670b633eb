import { readFile } from "node:fs/promises";
import { createSecureContext } from "node:tls";
import { parseKeys } from "../access/key-file.ts";
import type { ClientOptions } from "../api/control.ts";
import { KEY_VARIABLES } from "../base/key-variables.ts";
import { fileReasonOf, invalid, messageOf } from "../base/status.ts";
import { decodeFile } from "../config/text/decode.ts";

const TLS_FLAGS = { ca: "root-cert", cert: "client-cert", key: "client-key" } as const;

export interface CredentialFiles {
  readonly keyFile: string | undefined;
  readonly tls: Readonly<Record<"ca" | "cert" | "key", string | undefined>>;
}

/** A key is never a flag's value, which other users of the machine could read. */
export async function readCredentials(
  { keyFile, tls }: CredentialFiles,
  env: NodeJS.ProcessEnv,
): Promise<ClientOptions> {
  const variable = KEY_VARIABLES.inference;
  const inVariable = env[variable] || undefined;
  const apiKey =
    keyFile === undefined
      ? inVariable && onlyKey(inVariable, variable)
      : onlyKey(await readText(keyFile, "api-key-file"), "--api-key-file");
  const pem: Record<string, string> = {};
  for (const [name, flag] of Object.entries(TLS_FLAGS)) {
    const file = tls[name as keyof typeof TLS_FLAGS];
    if (file === undefined) continue;
    pem[name] = await readText(file, flag);
    if (!pem[name].includes("-----BEGIN"))
      throw invalid(`--${flag} is not a PEM file. Convert it with openssl.`);
  }
  const hasTls = Object.keys(pem).length > 0;
  try {
    if (hasTls) createSecureContext(pem);
  } catch (error) {
    throw invalid(
      `--client-cert and --client-key cannot be used: ${messageOf(error)}. Give a certificate and its own key.`,
    );
  }
  return { ...(apiKey && { apiKey }), ...(hasTls && { tls: pem }) };
}

function onlyKey(text: string, source: string): string {
  const [only, ...others] = parseKeys(text, source);
  if (only && others.length === 0) return only.key;
  throw invalid(`${source} holds several keys. Give only the one to send.`);
}

async function readText(file: string, flag: string): Promise<string> {
  const bytes = await readFile(file).catch((error: unknown) => {
    // The path stays out, in case it is the key itself, given by mistake.
    throw invalid(`cannot read --${flag}: ${fileReasonOf(error)}. Give it the path of a file.`);
  });
  return decodeFile(bytes).text;
}
