import { Agent as HttpAgent } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import type * as Sdk from "@aws-sdk/client-s3";
import { identityFor } from "./credentials.ts";
import type { S3Location } from "./location.ts";

export interface S3Connection {
  readonly sdk: typeof Sdk;
  readonly client: Sdk.S3Client;
  /** False if no credentials were found. A public bucket can be read all the same, as in Triton. */
  readonly isSigned: boolean;
}

const CONNECT_TIMEOUT_MS = 5000;
const SILENCE_TIMEOUT_MS = 15_000;
const FALLBACK_REGION = "us-east-1";

const UNSIGNED: Sdk.S3ClientConfig = {
  credentials: { accessKeyId: "", secretAccessKey: "" },
  signer: { sign: async (request) => request },
};

/** Makes the SDK's client on first use, and owns its sockets. */
export class Connector implements Disposable {
  readonly #location: S3Location;
  readonly #httpAgent = new HttpAgent({ keepAlive: true });
  readonly #httpsAgent = new HttpsAgent({ keepAlive: true });
  #current: Promise<S3Connection> | undefined;

  constructor(location: S3Location) {
    this.#location = location;
  }

  connect(): Promise<S3Connection> {
    this.#current ??= this.#connect();
    return this.#current;
  }

  /** The next use looks for credentials again, so that rotated ones need no restart. */
  forget(): void {
    this.#current = undefined;
  }

  [Symbol.dispose](): void {
    this.#httpAgent.destroy();
    this.#httpsAgent.destroy();
  }

  async #connect(): Promise<S3Connection> {
    const { text, endpoint } = this.#location;
    const identity = await identityFor(text, process.env);
    const sdk = await loadSdk();
    const config: Sdk.S3ClientConfig = {
      ...identity,
      ...(endpoint && { endpoint }),
      forcePathStyle: true, // As in Triton. Few private stores have a host name for each bucket.
      followRegionRedirects: true,
      requestHandler: {
        httpAgent: this.#httpAgent,
        httpsAgent: this.#httpsAgent,
        connectionTimeout: CONNECT_TIMEOUT_MS,
        socketTimeout: SILENCE_TIMEOUT_MS,
      },
    };
    config.region ??= await new sdk.S3Client(config).config.region().catch(() => FALLBACK_REGION);
    const client = new sdk.S3Client(config);
    try {
      await client.config.credentials();
      return { sdk, client, isSigned: true };
    } catch (error) {
      // Its message is left out, because it can hold what a credential process printed.
      if ((error as Error).name !== "CredentialsProviderError") throw error;
      return { sdk, client: new sdk.S3Client({ ...config, ...UNSIGNED }), isSigned: false };
    }
  }
}

function loadSdk(): Promise<typeof Sdk> {
  // The notice is about later versions of the SDK than ours, and would break a log of JSON lines.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  return import("@aws-sdk/client-s3");
}
