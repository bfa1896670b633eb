import { STATUS_CODES } from "node:http";
import type { storage_v1 } from "@googleapis/storage";
import { invalid, messageOf, quote } from "../../../base/status.ts";
import { credentialsEntry, readSecretJson, trimmed } from "../credentials-file.ts";
import type { Client, Driver, Fault, StoredObject } from "../driver.ts";
import { firstLine, NoToken } from "../failures.ts";
import { type CloudLocation, endpointIn } from "../location.ts";
import { auth, storage } from "../sdks/google-storage.ts";
import { SILENCE_TIMEOUT_MS, type Sockets } from "../sockets.ts";

type Signer = Awaited<ReturnType<InstanceType<typeof auth.GoogleAuth>["getClient"]>>;

/** The variable of Google's C++ client, which Triton uses. */
const ENDPOINT_VARIABLE = "CLOUD_STORAGE_EMULATOR_ENDPOINT";
const KEY_VARIABLE = "GOOGLE_APPLICATION_CREDENTIALS";
const KEY_REMEDY = "Give the JSON file of a service account, a user or a workload identity pool.";
const FIELDS = "kind,nextPageToken,prefixes,items(name,size,generation,md5Hash,contentEncoding)";
const RETRIES = 2;

export const driver: Driver = { connect, faultOf, isGone: ({ status }) => status === 404, remedyFor };

async function connect(
  { text, bucket }: CloudLocation,
  sockets: Sockets,
  env: NodeJS.ProcessEnv,
): Promise<Client> {
  const rootUrl = endpointIn(env, ENDPOINT_VARIABLE);
  // A token must not travel in the clear, and an emulator needs none.
  const signer = rootUrl?.startsWith("http:") ? undefined : await signerFor(text, env);
  const api = storage({
    version: "v1",
    rootUrl,
    agent: (url) => sockets.agentFor(url),
    retryConfig: { retry: RETRIES },
  });
  return {
    isSigned: signer !== undefined,
    async *pages({ prefix, delimiter, pageSize }, signal) {
      let pageToken: string | undefined;
      do {
        const { data } = await api.objects.list(
          { bucket, prefix, delimiter, maxResults: pageSize, pageToken, fields: FIELDS },
          { signal, headers: await headersFrom(signer) },
        );
        if (data?.kind !== "storage#objects") throw new Error("the answer is not a listing of Cloud Storage");
        yield { objects: (data.items ?? []).map(objectOf), folders: data.prefixes ?? [] };
        pageToken = data.nextPageToken ?? undefined;
      } while (pageToken);
    },
    async get({ key, etag, isCompressed }, range, signal) {
      const headers = await headersFrom(signer);
      if (range) headers.range = `bytes=${range.start}-${range.end - 1}`;
      const options = { signal, headers, responseType: "stream", compress: isCompressed } as const;
      return (await api.objects.get({ bucket, object: key, generation: etag, alt: "media" }, options)).data;
    },
  };
}

/** As in Triton: the key that its credentials file or the environment names, else what the SDK finds, else none. */
async function signerFor(address: string, env: NodeJS.ProcessEnv): Promise<Signer | undefined> {
  const entry = await credentialsEntry<string>(address, "KEY.json", env);
  const file = trimmed(entry ?? env[KEY_VARIABLE]);
  const source = entry === undefined ? KEY_VARIABLE : 'the entry under "gs" in the credentials file';
  const credentials = file ? await readSecretJson(source, file, KEY_REMEDY) : undefined;
  try {
    return await new auth.GoogleAuth({
      credentials,
      scopes: "https://www.googleapis.com/auth/devstorage.read_only",
      projectId: "unused", // Or it would run gcloud to find one.
      clientOptions: { transporterOptions: { timeout: SILENCE_TIMEOUT_MS } },
    }).getClient();
  } catch (error) {
    if (file) throw invalid(`${source} names ${quote(file)}, which holds no credentials. ${KEY_REMEDY}`);
    if (messageOf(error).startsWith("Could not load the default credentials")) return undefined;
    throw noToken(error);
  }
}

/** The signer keeps its token, and renews it in time. */
async function headersFrom(signer: Signer | undefined): Promise<Record<string, string>> {
  try {
    return Object.fromEntries((await signer?.getRequestHeaders()) ?? []);
  } catch (error) {
    throw noToken(error);
  }
}

function noToken(thrown: unknown): NoToken {
  const { code, response } = thrown as { code?: string | number; response?: { data?: { error?: unknown } } };
  return new NoToken(
    trimmed(response?.data?.error) || code?.toString(),
    `Check the key in ${KEY_VARIABLE} or the credentials file, or the attached service account.`,
  );
}

function objectOf({
  name,
  size,
  generation,
  md5Hash,
  contentEncoding,
}: storage_v1.Schema$Object): StoredObject {
  const isCompressed = contentEncoding === "gzip";
  return {
    key: name ?? "",
    size: Number(size ?? 0),
    etag: generation ?? "",
    md5: md5Hash ?? undefined,
    isCompressed,
  };
}

function faultOf(thrown: unknown): Fault {
  const { status } = thrown as { status?: number };
  const message = firstLine(reasonIn(messageOf(thrown)));
  return { status, name: STATUS_CODES[status ?? 0] ?? "Error", message };
}

/** The SDK leaves the JSON of a failed download unparsed, and puts the whole URL before a network's error. */
function reasonIn(message: string): string {
  try {
    return JSON.parse(message).error.message ?? message;
  } catch {
    return message.replace(
      /^(request to|Invalid response body while trying to fetch) \S+( failed, reason)?: /,
      "",
    );
  }
}

function remedyFor({ status }: Fault, isSigned: boolean): string {
  if (status === 404) return "Correct the bucket's name.";
  if (status === 401 || status === 403) {
    return isSigned
      ? "Check the credentials, and that they allow storage.objects.list and storage.objects.get there."
      : `No credentials were sent: set ${KEY_VARIABLE}, or attach a service account. They go only over TLS.`;
  }
  return `Check that Cloud Storage, or the host in ${ENDPOINT_VARIABLE}, is in reach.`;
}
