import { readFile } from "node:fs/promises";
import { invalid, messageOf, quote } from "../../base/status.ts";
import { decodeFile } from "../../config/text/decode.ts";

/** What the SDK is told. For what is left out, it looks in its usual places. */
export interface Identity {
  readonly credentials?: {
    readonly accessKeyId: string;
    readonly secretAccessKey: string;
    readonly sessionToken?: string;
  };
  readonly profile?: string;
  readonly region?: string;
}

const FILE_VARIABLE = "TRITON_CLOUD_CREDENTIAL_PATH";

/** As in Triton: its credentials file if there is one, else the environment, where keys beat a profile. */
export async function identityFor(location: string, env: NodeJS.ProcessEnv): Promise<Identity> {
  const file = env[FILE_VARIABLE];
  const entry = file
    ? await entryIn(file, location)
    : {
        key_id: env.AWS_ACCESS_KEY_ID,
        secret_key: env.AWS_SECRET_ACCESS_KEY,
        session_token: env.AWS_SESSION_TOKEN,
      };
  const [accessKeyId, secretAccessKey, sessionToken, profile, region] = [
    entry.key_id,
    entry.secret_key,
    entry.session_token,
    entry.profile,
    entry.region || env.AWS_REGION || env.AWS_DEFAULT_REGION,
    // A secret that was made with `echo` ends with a line break.
  ].map((value) => (typeof value === "string" ? value.trim() : ""));
  return {
    ...(accessKeyId &&
      secretAccessKey && {
        credentials: { accessKeyId, secretAccessKey, ...(sessionToken && { sessionToken }) },
      }),
    ...(profile && { profile }),
    ...(region && { region }),
  };
}

/** The entry whose name is the longest that the location starts with. */
async function entryIn(file: string, location: string): Promise<Record<string, unknown>> {
  const unusable = (why: string): Error => invalid(`${FILE_VARIABLE} names ${quote(file)}, which ${why}`);
  const bytes = await readFile(file).catch((error: unknown) => {
    throw unusable(`cannot be read: ${messageOf(error)}. Correct the variable, or unset it.`);
  });
  let entries: Record<string, unknown>;
  try {
    entries = JSON.parse(decodeFile(bytes).text)?.s3 ?? {};
  } catch {
    // The parser's message would quote the text around the fault.
    throw unusable('is not JSON. Write {"s3": {"": {"key_id": "...", "secret_key": "..."}}}.');
  }
  const [name] = Object.keys(entries)
    .filter((each) => location.startsWith(each))
    .sort((a, b) => b.length - a.length);
  const entry = name === undefined ? undefined : entries[name];
  if (typeof entry === "object" && entry !== null) return entry as Record<string, unknown>;
  throw unusable('has no entry for it under "s3". Add one; the name "" fits every repository.');
}
