import { invalid } from "../../base/status.ts";

/** What an address says. */
export interface Place {
  /** Of an S3 store other than the one that the SDK is set up for. */
  readonly endpoint?: string | undefined;
  /** Azure's storage account. */
  readonly account?: string;
  /** Azure calls it a container. */
  readonly bucket: string;
  /** Empty, or ends with a slash. */
  readonly prefix: string;
}

export interface CloudLocation extends Place {
  /** As the user gave it. It holds no credentials. */
  readonly text: string;
  /** Names the folder that takes the copies. */
  readonly mountVariable: string;
}

const HOST = /^([\w.-]+|\[[\da-f:.]+\])(:\d+)?$/i;
const NAME = /^\w[\w.-]*$/;

// These read Triton's spellings, after the scheme. Their errors repeat nothing of the text, which may hold credentials.

export function s3Place(text: string): Place {
  const [, scheme, rest = ""] = /^(https?:\/\/)?(.*)$/s.exec(text) ?? [];
  const steps = stepsOf(rest);
  const host = scheme || steps[0]?.includes(":") ? (steps.shift() ?? "") : undefined;
  const endpoint = host === undefined ? undefined : `${scheme ?? "http://"}${host}`;
  const place = inBucket(steps);
  if (place && (!endpoint || (HOST.test(host ?? "") && URL.canParse(endpoint))))
    return { endpoint, ...place };
  throw invalid(
    "An S3 repository is s3://BUCKET/PATH, s3://HOST:PORT/BUCKET/PATH or s3://https://HOST:PORT/BUCKET/PATH. " +
      "Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
  );
}

export function gcsPlace(text: string): Place {
  const place = inBucket(stepsOf(text));
  if (place) return place;
  throw invalid(
    "A repository in Google Cloud Storage is gs://BUCKET/PATH. GOOGLE_APPLICATION_CREDENTIALS names the " +
      "credentials, and CLOUD_STORAGE_EMULATOR_ENDPOINT another host.",
  );
}

export function azurePlace(text: string): Place {
  const [host = "", ...steps] = stepsOf(text);
  const place = inBucket(steps);
  // A query would be a shared access signature.
  if (place && NAME.test(host) && !text.includes("?")) {
    return { account: host.replace(/\.blob\.core\.windows\.net$/, ""), ...place };
  }
  throw invalid(
    "A repository in Azure Storage is as://ACCOUNT/CONTAINER/PATH, without a query. The key goes in " +
      "AZURE_STORAGE_KEY, and another host in AZURE_STORAGE_SERVICE_ENDPOINT.",
  );
}

/** Where a key below the location is, for messages. */
export function addressOf({ text }: CloudLocation, key: string): string {
  return `${text.replace(/\/+$/, "")}/${key}`;
}

/** The URL in a variable, if it is set. The error does not repeat it. */
export function endpointIn(env: NodeJS.ProcessEnv, variable: string): string | undefined {
  const text = env[variable]?.trim();
  if (!text) return undefined;
  if (/^https?:\/\/[^@?#]+$/.test(text) && URL.canParse(text)) return text.replace(/\/+$/, "");
  throw invalid(`${variable} must be a URL such as https://HOST:PORT, without credentials or a query.`);
}

function stepsOf(path: string): string[] {
  return path.split("/").filter(Boolean);
}

function inBucket([bucket = "", ...folders]: string[]): Place | undefined {
  return NAME.test(bucket) ? { bucket, prefix: folders.map((folder) => `${folder}/`).join("") } : undefined;
}
