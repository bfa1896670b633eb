import { createHash, timingSafeEqual } from "node:crypto";

/** Triton's groups of routes and RPCs. Every route and RPC belongs to one. */
export const API_GROUPS = [
  "health",
  "metadata",
  "inference",
  "shared-memory",
  "model-config",
  "model-repository",
  "statistics",
  "trace",
  "logging",
] as const;

export type ApiGroup = (typeof API_GROUPS)[number];

export interface Restriction {
  /** As the client must send it, in lower case: for gRPC, with its `triton-grpc-protocol-` prefix. */
  readonly header: string;
  readonly value: string;
}

/** By lower-case name, as node:http and node:http2 give them. */
export type Headers = Readonly<Record<string, string | readonly string[] | undefined>>;

/** Which header a client of one protocol must show for each group. */
export class Access {
  readonly #restrictions: ReadonlyMap<ApiGroup, Restriction>;

  constructor(restrictions: ReadonlyMap<ApiGroup, Restriction>) {
    this.#restrictions = restrictions;
  }

  /** Why the request is refused, if it is. The text never holds the expected value. */
  refusal(group: ApiGroup, headers: Headers): string | undefined {
    const restriction = this.#restrictions.get(group);
    if (!restriction) return undefined;
    const given = headers[restriction.header];
    if (typeof given === "string" && timingSafeEqual(digest(given), digest(restriction.value))) {
      return undefined;
    }
    return `This API is restricted, expecting header '${restriction.header}'`;
  }
}

/** Digests have one length, so the time of a comparison does not give away the length of the secret. */
function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}
