import { type Field, HpackDecoder } from "./hpack.ts";
import { MAX_HEADER_LIST_BYTES } from "./limits.ts";

/** By lower-case name. Requests with the same headers share one. */
export type Headers = Readonly<Record<string, string | undefined>>;

const PSEUDO = new Set([":method", ":scheme", ":path", ":authority"]);
const OF_HTTP_1 = new Set(["connection", "keep-alive", "proxy-connection", "transfer-encoding", "upgrade"]);
/** Of these the first counts. Other repeated headers are joined. */
const SINGLE = new Set(["authorization", "content-type", "user-agent"]);

/** The fields of one header block, checked by the rules of RFC 9113 section 8. */
export class HeaderList {
  readonly headers: Record<string, string | undefined> = Object.create(null);
  bytes = 0;
  /** From the content-length header. */
  contentBytes: number | undefined;
  #isMalformed = false;
  #hasPseudo = false;
  #hasRegular = false;

  /** Then `headers` has only those that fit. */
  get isTooLarge(): boolean {
    return this.bytes > MAX_HEADER_LIST_BYTES;
  }

  get isRequest(): boolean {
    const { headers } = this;
    if (this.#isMalformed) return false;
    return this.isTooLarge || Boolean(headers[":method"] && headers[":scheme"] && headers[":path"]);
  }

  get isTrailers(): boolean {
    return !this.#isMalformed && !this.#hasPseudo;
  }

  add({ name, value, bytes, isValid }: Field): void {
    this.bytes += bytes;
    if (this.isTooLarge || this.#isMalformed) return;
    const earlier = this.headers[name];
    if (!isValid || !this.#admit(name, value, earlier)) this.#isMalformed = true;
    else if (earlier === undefined) this.headers[name] = value;
    else if (!SINGLE.has(name)) this.headers[name] = earlier + (name === "cookie" ? "; " : ", ") + value;
  }

  #admit(name: string, value: string, earlier: string | undefined): boolean {
    if (name[0] === ":") {
      this.#hasPseudo = true;
      return !this.#hasRegular && earlier === undefined && PSEUDO.has(name);
    }
    this.#hasRegular = true;
    if (name !== "content-length") return name === "te" ? value === "trailers" : !OF_HTTP_1.has(name);
    this.contentBytes = Number(value);
    return earlier === undefined && /^\d{1,15}$/.test(value);
  }
}

const REMEMBERED_BLOCKS = 4;
const MAX_REMEMBERED_BYTES = 2048;

/** Decodes a connection's header blocks. A client's calls mostly repeat one, which is then decoded once. */
export class HeaderListReader {
  readonly #decoder = new HpackDecoder();
  /** Newest last. */
  #remembered: { readonly block: Uint8Array; readonly list: HeaderList }[] = [];

  read(bytes: Buffer, start: number, end: number): HeaderList {
    for (const { block, list } of this.#remembered) {
      if (block.length === end - start && startsAt(bytes, start, block)) return list;
    }
    const list = new HeaderList();
    const version = this.#decoder.tableVersion;
    this.#decoder.decode(bytes, start, end, list);
    if (this.#decoder.tableVersion !== version) this.#remembered = [];
    else if (end - start <= MAX_REMEMBERED_BYTES) {
      if (this.#remembered.length === REMEMBERED_BLOCKS) this.#remembered.shift();
      this.#remembered.push({ block: new Uint8Array(bytes.subarray(start, end)), list });
    }
    return list;
  }
}

/** Takes as long wherever they differ: behind a proxy, the block may hold another client's key. */
function startsAt(bytes: Buffer, start: number, block: Uint8Array): boolean {
  let difference = 0;
  for (let at = 0; at < block.length; at++)
    difference |= (block[at] as number) ^ (bytes[start + at] as number);
  return difference === 0;
}
