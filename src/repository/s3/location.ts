import { invalid } from "../../base/status.ts";

export interface S3Location {
  /** As the user gave it. It holds no credentials. */
  readonly text: string;
  /** Of a store other than the one that the SDK is set up for. */
  readonly endpoint: string | undefined;
  readonly bucket: string;
  /** Empty, or ends with a slash. */
  readonly prefix: string;
}

const HOST = /^([\w.-]+|\[[\da-f:.]+\])(:\d+)?$/i;
const BUCKET = /^\w[\w.-]*$/;

export function isS3(location: string): boolean {
  return location.startsWith("s3://");
}

/** Reads Triton's spelling. Its error repeats nothing of the text, which may hold credentials. */
export function parseS3Location(text: string): S3Location {
  const [, scheme, rest = ""] = /^s3:\/\/(https?:\/\/)?(.*)$/s.exec(text) ?? [];
  const parts = rest.split("/").filter(Boolean);
  const host = scheme || parts[0]?.includes(":") ? (parts.shift() ?? "") : undefined;
  const endpoint = host === undefined ? undefined : `${scheme ?? "http://"}${host}`;
  const [bucket = "", ...folders] = parts;
  if (!BUCKET.test(bucket) || (endpoint && !(HOST.test(host ?? "") && URL.canParse(endpoint)))) {
    throw invalid(
      "An S3 repository is s3://BUCKET/PATH, s3://HOST:PORT/BUCKET/PATH or s3://https://HOST:PORT/BUCKET/PATH. " +
        "Credentials go in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY.",
    );
  }
  return { text, endpoint, bucket, prefix: folders.map((folder) => `${folder}/`).join("") };
}

/** Where a key below the location is, for messages. */
export function addressOf({ text }: S3Location, key: string): string {
  return `${text.replace(/\/+$/, "")}/${key}`;
}
