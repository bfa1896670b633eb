import { type ApiError, request, toApiError } from "./client.ts";
import { KEY_HEADER, keepSecret, secretHeaders } from "./secrets.ts";

export const ACTIVITY = "console/internal/activity";
export const INDEX = "console/internal/index";

export function needsAdmin({ status, message }: ApiError): boolean {
  return status === 403 && message.includes("does not allow administration");
}

/** A key has no spaces or quotes, so these can only be what came along with it from a header or a command. */
function keyIn(pasted: string): string {
  const unquoted = (text: string): string => text.trim().replace(/^(["'])(.*)\1$/, "$2");
  return unquoted(unquoted(pasted).replace(/^(authorization:\s*)?bearer\s+/i, ""));
}

/** Keeps the key if the server accepts it. If not, it returns why, and the tab's key stays. */
export async function tryKey(pasted: string, mustBeAdmin: boolean): Promise<string | undefined> {
  const key = keyIn(pasted);
  if (!/^[\x21-\x7e]+$/.test(key)) return "A key is ASCII without spaces. Paste the key alone.";
  const value = `Bearer ${key}`;
  const headers = { ...Object.fromEntries(secretHeaders()), [KEY_HEADER]: value };
  const ask = (path: string): Promise<ApiError | undefined> =>
    request(path, { headers }).then((answer) => void answer.body?.cancel(), toApiError);
  // Either may let anyone in, or refuse for another reason before it reads the key.
  const errors = (await Promise.all([ACTIVITY, INDEX].map(ask))).filter((error) => error !== undefined);
  if (errors.some(({ status }) => status === 401)) return "The server does not know this key.";
  if (mustBeAdmin && errors.some(needsAdmin)) return "This is an inference key, not an admin key.";
  const outage = errors.length > 1 && errors.find(({ isRefusal }) => !isRefusal);
  if (outage) return outage.message;
  keepSecret(KEY_HEADER, value);
  return undefined;
}
