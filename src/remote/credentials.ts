import { readFile } from "node:fs/promises";
import { createSecureContext } from "node:tls";
import { parseKeys } from "../access/key-file.ts";
import type { ClientOptions } from "../api/control.ts";
import { KEY_VARIABLES } from "../base/key-variables.ts";
import { fileReasonOf, invalid, messageOf } from "../base/status.ts";
import { decodeFile } from "../config/text/decode.ts";

const TLS_FLAGS = { ca: "root-cert", cert: "client-cert", key: "client-key" } as const;

type TlsPart = keyof typeof TLS_FLAGS;

export interface CredentialFiles {
  readonly keyFile: string | undefined;
  readonly tls: Readonly<Record<TlsPart, string | undefined>>;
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
  const pem = await readClientTls(tls, TLS_FLAGS);
  return { ...(apiKey && { apiKey }), ...(Object.keys(pem).length > 0 && { tls: pem }) };
}

/** Checks them now, since otherwise each request would fail for them. */
export async function readClientTls(
  files: CredentialFiles["tls"],
  flags: Readonly<Record<TlsPart, string>>,
): Promise<Partial<Record<TlsPart, string>>> {
  const pem: Partial<Record<TlsPart, string>> = {};
  for (const part of ["ca", "cert", "key"] as const) {
    const file = files[part];
    if (file === undefined) continue;
    const text = await readText(file, flags[part]);
    if (!text.includes("-----BEGIN"))
      throw invalid(`--${flags[part]} is not a PEM file. Convert it with openssl.`);
    // Node.js takes any text as an authority, and then trusts nobody.
    if (part === "ca" && !text.includes("CERTIFICATE-----"))
      throw invalid(`--${flags.ca} holds no certificate. Give the authority's certificate, not a key.`);
    pem[part] = text;
  }
  try {
    if (Object.keys(pem).length > 0) createSecureContext(pem);
  } catch (error) {
    throw invalid(
      `--${flags.cert} and --${flags.key} cannot be used: ${messageOf(error)}. Give a certificate and its own key.`,
    );
  }
  return pem;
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
