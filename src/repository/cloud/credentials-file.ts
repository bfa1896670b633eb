import { readFile } from "node:fs/promises";
import { invalid, messageOf, quote } from "../../base/status.ts";
import { decodeFile } from "../../config/text/decode.ts";

const FILE_VARIABLE = "TRITON_CLOUD_CREDENTIAL_PATH";
/** A key in base64 is longer. */
const LONGEST_SHOWN_PATH = 255;

/**
 * From Triton's credentials file, the entry whose name is the longest that the address starts with. Nothing if
 * there is no such file. `example` is an entry of the type that this store takes.
 */
export async function credentialsEntry<Entry extends string | Record<string, unknown>>(
  address: string,
  example: Entry,
  env: NodeJS.ProcessEnv,
): Promise<Entry | undefined> {
  const file = env[FILE_VARIABLE];
  if (!file) return undefined;
  const section = address.slice(0, address.indexOf(":"));
  const form = `{"${section}": {"": ${JSON.stringify(example).replace(/[:,]/g, "$& ")}}}`;
  const entries = (await readSecretJson(FILE_VARIABLE, file, `Write ${form}.`))[section] ?? {};
  const [[, entry] = []] = Object.entries(entries)
    .filter(([name]) => address.startsWith(name))
    .sort(([a], [b]) => b.length - a.length);
  if (typeof entry === typeof example && entry !== null) return entry as Entry;
  throw invalid(
    `${FILE_VARIABLE} names ${quote(file)}, which has no entry for it under "${section}". ` +
      `Add one; the name "" fits every repository, as in ${form}.`,
  );
}

/** `source` is what named the file. No error holds any of its content. */
export async function readSecretJson(
  source: string,
  file: string,
  remedy: string,
): Promise<Record<string, unknown>> {
  const unusable = (why: string): Error => invalid(`${source} names ${quote(file)}, which ${why}`);
  const bytes = await readFile(file).catch((error: unknown) => {
    if (file.includes("{") || file.length > LONGEST_SHOWN_PATH) {
      throw invalid(
        `${source} is no path, and may be the secret itself. Save that in a file, and give its path.`,
      );
    }
    throw unusable(`cannot be read: ${messageOf(error)}. Correct the path, or leave it out.`);
  });
  try {
    return JSON.parse(decodeFile(bytes).text) ?? {};
  } catch {
    // The parser's message would quote the text around the fault.
    throw unusable(`is not JSON. ${remedy}`);
  }
}

/** A secret that was made with `echo` ends with a line break. */
export function trimmed(value: unknown): string {
  return typeof value === "string" ? value.trim() : "";
}
