import type { Readable } from "node:stream";
import type { TokenCredential } from "@azure/identity";
import type { BlobHierarchyListSegment, BlobItem, ContainerClient as Container } from "@azure/storage-blob";
import { invalid, quote } from "../../../base/status.ts";
import { credentialsEntry, trimmed } from "../credentials-file.ts";
import type { Client, Driver, Fault, StoredObject } from "../driver.ts";
import { firstLine, NoToken } from "../failures.ts";
import { type CloudLocation, endpointIn } from "../location.ts";
import { ContainerClient, StorageSharedKeyCredential } from "../sdks/azure-storage.ts";
import type { Sockets } from "../sockets.ts";

/** The variable of Azure's command line. Triton has none. */
const ENDPOINT_VARIABLE = "AZURE_STORAGE_SERVICE_ENDPOINT";
const EXAMPLE: Record<string, unknown> = { account_str: "...", account_key: "..." };
const RETRIES = { maxTries: 3, retryDelayInMs: 500 };
const NO_LISTING = "the answer is not a listing of Azure Storage";

export const driver: Driver = { connect, faultOf, isGone: ({ name }) => name === "BlobNotFound", remedyFor };

async function connect(location: CloudLocation, sockets: Sockets, env: NodeJS.ProcessEnv): Promise<Client> {
  const entry = (await credentialsEntry(location.text, EXAMPLE, env)) ?? {
    account_str: env.AZURE_STORAGE_ACCOUNT,
    account_key: env.AZURE_STORAGE_KEY,
    auth_type: env.AZURE_STORAGE_AUTH_TYPE,
    client_id: env.AZURE_STORAGE_CLIENT_ID,
  };
  // As in Triton, the credentials' account beats the address's.
  const account = trimmed(entry.account_str) || (location.account as string);
  if (!/^[\w-]+$/.test(account)) {
    throw invalid(
      `the storage account's name is malformed. Give the name alone, and another host in ${ENDPOINT_VARIABLE}.`,
    );
  }
  const endpoint = endpointIn(env, ENDPOINT_VARIABLE) ?? `https://${account}.blob.core.windows.net`;
  const credential = await credentialFor(account, entry, endpoint);
  const options = { agent: sockets.agentFor(endpoint), retryOptions: RETRIES };
  return clientOf(new ContainerClient(`${endpoint}/${location.bucket}`, credential, options), !!credential);
}

async function credentialFor(
  account: string,
  entry: Record<string, unknown>,
  endpoint: string,
): Promise<StorageSharedKeyCredential | TokenCredential | undefined> {
  const [type, key, clientId] = [entry.auth_type, entry.account_key, entry.client_id].map(trimmed);
  if (!type || type === "key") return key ? new StorageSharedKeyCredential(account, key) : undefined;
  if (type !== "managed_identity" && type !== "default") {
    throw invalid(
      `${quote(type)} is no type of authentication. Set AZURE_STORAGE_AUTH_TYPE, or auth_type in the ` +
        "credentials file, to key, managed_identity or default.",
    );
  }
  if (endpoint.startsWith("http:"))
    throw invalid(`a token needs TLS. Give an https:// URL in ${ENDPOINT_VARIABLE}.`);
  const sdk = await import("../sdks/azure-identity.ts");
  const identity: TokenCredential =
    type === "default"
      ? new sdk.DefaultAzureCredential()
      : new sdk.ManagedIdentityCredential(clientId ? { clientId } : {});
  return {
    getToken: (scopes, options) =>
      identity.getToken(scopes, options).catch((error: Error) => {
        throw new NoToken(
          /AADSTS\d+/.exec(error.message)?.[0] ?? error.name,
          "Check that this machine or pod has the identity, and AZURE_STORAGE_CLIENT_ID if it is user-assigned.",
        );
      }),
  };
}

function clientOf(container: Container, isSigned: boolean): Client {
  return {
    isSigned,
    async *pages({ prefix, delimiter, pageSize }, abortSignal) {
      const options = { prefix, abortSignal, includeMetadata: true };
      const listing = delimiter
        ? container.listBlobsByHierarchy(delimiter, options)
        : container.listBlobsFlat(options);
      try {
        for await (const { containerName, segment } of listing.byPage({ maxPageSize: pageSize })) {
          if (!containerName) throw new Error(NO_LISTING);
          const { blobItems, blobPrefixes = [] }: BlobHierarchyListSegment = segment;
          yield { objects: blobItems.map(objectOf), folders: blobPrefixes.map(({ name }) => name) };
        }
      } catch (error) {
        // The SDK trips over an answer without a list in it.
        throw error instanceof TypeError || faultOf(error).status === 200 ? new Error(NO_LISTING) : error;
      }
    },
    async get({ key, etag }, range, abortSignal) {
      const { readableStreamBody } = await container
        .getBlobClient(key)
        .download(range?.start, range && range.end - range.start, {
          abortSignal,
          conditions: { ifMatch: etag },
          maxRetryRequests: 0,
        });
      return readableStreamBody as Readable;
    },
  };
}

function objectOf({ name, properties, metadata }: BlobItem): StoredObject {
  const { contentLength = 0, etag, contentMD5 = [] } = properties;
  // An account with a hierarchical namespace lists its folders as empty blobs.
  const key = metadata?.hdi_isfolder === "true" ? `${name}/` : name;
  return { key, size: contentLength, etag, md5: Buffer.from(contentMD5).toString("base64") };
}

function faultOf(thrown: unknown): Fault {
  const { name, code, statusCode } = thrown as { name?: string; code?: string; statusCode?: number };
  // Our own aborts are never explained, so this is the SDK's word for a body that stops short.
  const message = name === "AbortError" ? "the connection broke off" : firstLine(thrown);
  return { status: statusCode, name: code ?? "Error", message };
}

function remedyFor({ status, name }: Fault, isSigned: boolean): string {
  if (name === "BlobArchived") return "Rehydrate the blob from its archive, or delete it.";
  if (name === "ENOTFOUND")
    return "Correct the account's name. AZURE_STORAGE_ACCOUNT beats the one in the address.";
  // To a stranger, a private container may look like none.
  if (!isSigned && [401, 403, 404, 409].includes(status ?? 0)) {
    return "No credentials were found: set AZURE_STORAGE_KEY or AZURE_STORAGE_AUTH_TYPE. If the container is public, check its name.";
  }
  if (status === 404)
    return "Correct the container's name. AZURE_STORAGE_ACCOUNT beats the account in the address.";
  if (status === 401 || status === 403 || name === "InvalidAuthenticationInfo") {
    return "Check the account and its key, or that the identity is a Storage Blob Data Reader there.";
  }
  return `Check that Azure Storage, or the host in ${ENDPOINT_VARIABLE}, is in reach.`;
}
