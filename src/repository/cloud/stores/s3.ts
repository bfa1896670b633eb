import type { Readable } from "node:stream";
import type * as Sdk from "@aws-sdk/client-s3";
import { credentialsEntry, trimmed } from "../credentials-file.ts";
import type { Client, Driver, Fault } from "../driver.ts";
import { firstLine } from "../failures.ts";
import type { CloudLocation } from "../location.ts";
import { CONNECT_TIMEOUT_MS, NO_ANSWER, SILENCE_TIMEOUT_MS, type Sockets } from "../sockets.ts";

interface SdkError {
  readonly name?: string;
  readonly code?: string;
  readonly $metadata?: { readonly httpStatusCode?: number };
}

const FALLBACK_REGION = "us-east-1";
const EXAMPLE: Record<string, unknown> = { key_id: "...", secret_key: "..." };
const UNSIGNED: Sdk.S3ClientConfig = {
  credentials: { accessKeyId: "", secretAccessKey: "" },
  signer: { sign: async (request) => request },
};

export const driver: Driver = { connect, faultOf, isGone: ({ name }) => name === "NoSuchKey", remedyFor };

async function connect(location: CloudLocation, sockets: Sockets, env: NodeJS.ProcessEnv): Promise<Client> {
  const { text, endpoint, bucket } = location;
  const identity = await identityFor(text, env);
  // The notice is about later versions of the SDK than ours, and would break a log of JSON lines.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  const sdk = await import("@aws-sdk/client-s3");
  const config: Sdk.S3ClientConfig = {
    ...identity,
    ...(endpoint && { endpoint }),
    forcePathStyle: true, // As in Triton. Few private stores have a host name for each bucket.
    followRegionRedirects: true,
    requestHandler: {
      httpAgent: sockets.http,
      httpsAgent: sockets.https,
      connectionTimeout: CONNECT_TIMEOUT_MS,
      socketTimeout: SILENCE_TIMEOUT_MS,
    },
  };
  config.region ??= await new sdk.S3Client(config).config.region().catch(() => FALLBACK_REGION);
  const client = new sdk.S3Client(config);
  try {
    await client.config.credentials();
    return clientOf(sdk, client, bucket, true);
  } catch (error) {
    // Its message is left out, because it can hold what a credential process printed.
    if ((error as Error).name !== "CredentialsProviderError") throw error;
    return clientOf(sdk, new sdk.S3Client({ ...config, ...UNSIGNED }), bucket, false);
  }
}

/**
 * As in Triton: its credentials file if there is one, else the environment, where keys beat a profile. For what
 * is left out, the SDK looks in its usual places.
 */
async function identityFor(address: string, env: NodeJS.ProcessEnv): Promise<Sdk.S3ClientConfig> {
  const entry = (await credentialsEntry(address, EXAMPLE, env)) ?? {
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
  ].map(trimmed);
  return {
    ...(accessKeyId &&
      secretAccessKey && {
        credentials: { accessKeyId, secretAccessKey, ...(sessionToken && { sessionToken }) },
      }),
    ...(profile && { profile }),
    ...(region && { region }),
  };
}

function clientOf(sdk: typeof Sdk, client: Sdk.S3Client, bucket: string, isSigned: boolean): Client {
  return {
    isSigned,
    async *pages({ prefix, delimiter, pageSize }, abortSignal) {
      const pages = sdk.paginateListObjectsV2(
        { client, pageSize },
        // XML cannot carry every key.
        { Bucket: bucket, Prefix: prefix, Delimiter: delimiter, EncodingType: "url" },
        { abortSignal },
      );
      for await (const page of pages) {
        if (page.IsTruncated === undefined || (page.IsTruncated && !page.NextContinuationToken)) {
          throw new Error("the answer is not a whole S3 listing");
        }
        const keyOf = (text = ""): string =>
          page.EncodingType ? decodeURIComponent(text.replaceAll("+", " ")) : text;
        const { Contents = [], CommonPrefixes = [] } = page;
        yield {
          objects: Contents.map(({ Key, Size = 0, ETag = "" }) => ({
            key: keyOf(Key),
            size: Size,
            etag: ETag,
          })),
          folders: CommonPrefixes.map(({ Prefix }) => keyOf(Prefix)),
        };
      }
    },
    async get({ key, etag }, range, abortSignal) {
      const command = new sdk.GetObjectCommand({
        Bucket: bucket,
        Key: key,
        ...(etag && { IfMatch: etag }),
        ...(range && { Range: `bytes=${range.start}-${range.end - 1}` }),
      });
      if (range) command.middlewareStack.add(withoutChecksums, { step: "deserialize", priority: "low" });
      return (await client.send(command, { abortSignal })).Body as Readable;
    },
  };
}

/** The SDK holds a body against any checksum that comes with it. With a range, that may be the whole object's. */
function withoutChecksums<Args, Result extends { response: unknown }>(
  next: (args: Args) => Promise<Result>,
): (args: Args) => Promise<Result> {
  return async (args) => {
    const result = await next(args);
    const { headers } = result.response as { headers: Record<string, string> };
    for (const name of Object.keys(headers)) if (name.startsWith("x-amz-checksum-")) delete headers[name];
    return result;
  };
}

function faultOf(thrown: unknown): Fault {
  const { name = "", code, $metadata } = thrown as SdkError;
  const fault = { status: $metadata?.httpStatusCode, name };
  if (name === "TimeoutError" && !code) return { ...fault, message: NO_ANSWER };
  // Its message can hold what a credential process printed.
  if (name === "CredentialsProviderError")
    return { ...fault, message: "the credentials could not be renewed" };
  return { ...fault, message: firstLine(thrown) };
}

function remedyFor({ status, name }: Fault, isSigned: boolean): string {
  if (name === "NoSuchBucket") return "Correct the bucket's name. A host before it needs its port.";
  if (name === "InvalidObjectState") return "Restore the object from its archive, or delete it.";
  if (name === "RequestTimeTooSkewed") return "Set this machine's clock.";
  if (/Redirect|AuthorizationHeaderMalformed|Region/.test(name))
    return "Set AWS_REGION to the bucket's region.";
  if (status === 401 || status === 403 || /Token|Credentials/.test(name)) {
    return isSigned
      ? "Check the credentials, and that they allow s3:ListBucket and s3:GetObject there."
      : "No credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or check the profile or role.";
  }
  return "Check that the store is up and in reach at that address. One that speaks TLS is s3://https://HOST:PORT/.";
}
