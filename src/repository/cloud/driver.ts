import type { Readable } from "node:stream";
import type { CloudLocation } from "./location.ts";
import type { Sockets } from "./sockets.ts";

export interface StoredObject {
  readonly key: string;
  readonly size: number;
  /** Differs if the content does. It may differ for the same content too. */
  readonly etag: string;
  /** In base64, where the store has it and its SDK does not check it. */
  readonly md5?: string | undefined;
  /** The store keeps it compressed and `size` counts those bytes, so it comes in one piece of unknown length. */
  readonly isCompressed?: boolean;
}

export interface ObjectList {
  readonly objects: StoredObject[];
  /** Each ends with a slash. Only a shallow listing has them. */
  readonly folders: string[];
}

export interface Query {
  readonly prefix: string;
  readonly delimiter: "/" | undefined;
  readonly pageSize: number | undefined;
}

/** The bytes from `start` up to `end`. */
export interface Range {
  readonly start: number;
  readonly end: number;
}

/** One bucket, under one set of credentials. Keys count from the top of the bucket. */
export interface Client {
  /** False if no credentials were found. A public bucket can be read all the same, as in Triton. */
  readonly isSigned: boolean;
  /** Throws at an answer that is no listing: any web server can answer 200, and that would unload models. */
  pages(query: Query, abort: AbortSignal): AsyncIterable<ObjectList>;
  /** Of the object as it was listed. */
  get(object: StoredObject, range: Range | undefined, abort: AbortSignal): Promise<Readable>;
}

/** What an SDK's error says. It must be the same each time for the same fault, and hold no credentials. */
export interface Fault {
  /** Of the store's answer, if it gave one. */
  readonly status: number | undefined;
  readonly name: string;
  readonly message: string;
}

/** All that differs between stores. */
export interface Driver {
  connect(location: CloudLocation, sockets: Sockets, env: NodeJS.ProcessEnv): Promise<Client>;
  faultOf(thrown: unknown): Fault;
  /** Whether a download failed because its object is absent. A gateway before the store may answer 404 too. */
  isGone(fault: Fault): boolean;
  remedyFor(fault: Fault, isSigned: boolean): string;
}
