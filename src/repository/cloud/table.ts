import type { Bucket } from "./bucket.ts";
import type { Driver } from "./driver.ts";
import { azurePlace, type CloudLocation, gcsPlace, type Place, s3Place } from "./location.ts";

interface CloudStore {
  readonly scheme: string;
  readonly mountVariable: string;
  parse(afterScheme: string): Place;
  /** A server with local repositories imports no store's code. */
  load(): Promise<{ readonly driver: Driver }>;
}

const STORES: readonly CloudStore[] = [
  {
    scheme: "s3://",
    mountVariable: "TRITON_AWS_MOUNT_DIRECTORY",
    parse: s3Place,
    load: () => import("./stores/s3.ts"),
  },
  {
    scheme: "gs://",
    mountVariable: "TRITON_GCS_MOUNT_DIRECTORY",
    parse: gcsPlace,
    load: () => import("./stores/gcs.ts"),
  },
  {
    scheme: "as://",
    mountVariable: "TRITON_AZURE_MOUNT_DIRECTORY",
    parse: azurePlace,
    load: () => import("./stores/azure.ts"),
  },
];

/** For messages. */
export const CLOUD_SCHEMES = STORES.map(({ scheme }) => scheme)
  .join(", ")
  .replace(/, (?!.*,)/, " or ");

export function isCloud(text: string): boolean {
  return storeOf(text) !== undefined;
}

/** Nothing, for a text without a store's scheme. Throws if the rest is malformed, without repeating it. */
export function cloudLocation(text: string): CloudLocation | undefined {
  const store = storeOf(text);
  return (
    store && { text, mountVariable: store.mountVariable, ...store.parse(text.slice(store.scheme.length)) }
  );
}

export async function openBucket(location: CloudLocation): Promise<Bucket> {
  const { SdkBucket } = await import("./bucket.ts");
  const { driver } = await (storeOf(location.text) as CloudStore).load();
  return new SdkBucket(location, driver);
}

function storeOf(text: string): CloudStore | undefined {
  return STORES.find(({ scheme }) => text.startsWith(scheme));
}
