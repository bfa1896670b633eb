import { timingSafeEqual } from "node:crypto";
import { KEY_VARIABLES } from "../base/key-variables.ts";
import type { Account } from "./account.ts";
import { digest, KEY_FLAGS, KeyRing, type KnownKey, type Role } from "./keys.ts";
import { type Arrival, Sites } from "./sites.ts";

/** Triton's groups of routes and RPCs, and the key that each needs. Every route and RPC belongs to one. */
const NEEDS = {
  health: "nothing",
  metadata: "inference",
  inference: "inference",
  "shared-memory": "admin", // A region may be any segment on the machine.
  "model-config": "inference",
  "model-repository": "admin",
  statistics: "inference",
  trace: "admin",
  logging: "admin",
} as const satisfies Record<string, Need>;

export type Need = Role | "nothing";
export type ApiGroup = keyof typeof NEEDS;
export const API_GROUPS = Object.keys(NEEDS) as readonly ApiGroup[];

/** Who may use a route or an RPC. */
export interface Rule {
  readonly group: ApiGroup;
  /** In place of what the group needs. */
  readonly needs?: Need;
  /** It shows no model, or itself keeps a key to its list of models. See `KeyUse.permitRoute`. */
  readonly keepsToList?: boolean;
}

export function needOf({ group, needs }: Rule): Need {
  return needs ?? NEEDS[group];
}

export interface Restriction {
  /** As the client must send it, in lower case: for gRPC, with its `triton-grpc-protocol-` prefix. */
  readonly header: string;
  readonly value: string;
}

/** By lower-case name, as node:http and our HTTP/2 give them. */
export type Headers = Readonly<Record<string, string | readonly string[] | undefined>>;

export interface Refusal {
  /** RESTRICTED is for Triton's flags, whose statuses are Triton's. */
  readonly code: "UNAUTHENTICATED" | "PERMISSION_DENIED" | "RESTRICTED";
  /** Never holds a key, right or wrong. */
  readonly message: string;
  /** The header that a restriction asks for. */
  readonly header?: string;
}

const BEARER = /^bearer +(\S+)$/i;
const ANY_CASE_AUTHORIZATION = Array.from("authorization", (c) => `[${c}${c.toUpperCase()}]`).join("");

/** Decides every request of one protocol. */
export class Access {
  readonly #restrictions: ReadonlyMap<ApiGroup, Restriction>;
  readonly #keys: KeyRing;
  readonly #sites: Sites;

  constructor(
    restrictions: ReadonlyMap<ApiGroup, Restriction>,
    keys: KeyRing = new KeyRing(),
    allowedHosts: readonly string[] = [],
  ) {
    this.#restrictions = restrictions;
    this.#keys = keys;
    this.#sites = new Sites(allowedHosts);
  }

  /** Why the request is refused, if it is. `arrival` is for the protocol that browsers speak. */
  refusal(
    rule: Rule,
    headers: Headers,
    arrival?: () => Arrival,
    key: KnownKey | undefined = this.keyOf(headers),
  ): Refusal | undefined {
    const need = needOf(rule);
    return (
      (need === "admin" ? this.#siteRefusal(headers, arrival?.()) : undefined) ??
      this.#keyRefusal(need, headers, key?.role) ??
      this.#restrictionRefusal(rule.group, headers)
    );
  }

  /** The request's key, if it is valid. */
  keyOf(headers: Headers): KnownKey | undefined {
    const key = this.#keys.isEmpty ? undefined : bearerOf(headers);
    return key === undefined ? undefined : this.#keys.find(key);
  }

  /** Undefined on a server whose keys have no names. */
  accountOf(key: KnownKey | undefined): Account | undefined {
    return this.#keys.hasAccounts ? this.#keys.accountOf(key?.name) : undefined;
  }

  /** A decision holds until this changes. 0 on a server with no keys. */
  get revision(): number {
    return this.#keys.revision;
  }

  /** The pattern of the headers that go on to models, less the one that holds a key. */
  forwardable(pattern: RegExp | undefined): RegExp | undefined {
    if (!pattern || this.#keys.isEmpty) return pattern;
    return new RegExp(`^(?!${ANY_CASE_AUTHORIZATION}$).*?(?:${pattern.source})`, pattern.flags);
  }

  #siteRefusal({ origin, host }: Headers, arrival: Arrival | undefined): Refusal | undefined {
    const message = this.#sites.suspicion(origin?.toString(), host?.toString(), arrival);
    return message === undefined ? undefined : { code: "PERMISSION_DENIED", message };
  }

  #keyRefusal(need: Need, headers: Headers, role: Role | undefined): Refusal | undefined {
    const keys = this.#keys;
    // Any key closes administration, so that guarding inference never leaves the greater right open.
    if (need === "nothing" || (need === "admin" ? keys.isEmpty : !keys.has("inference"))) return undefined;
    if (role === "admin" || role === need) return undefined;
    if (role === undefined) {
      const fault =
        bearerOf(headers) === undefined ? "this request needs an API key" : "the API key is not valid";
      return { code: "UNAUTHENTICATED", message: `${fault}. Send the header 'Authorization: Bearer KEY'.` };
    }
    const remedy = keys.has("admin")
      ? "Send an admin key."
      : `The server has no admin key: start it with --${KEY_FLAGS.admin} or ${KEY_VARIABLES.admin}.`;
    return {
      code: "PERMISSION_DENIED",
      message: `an inference key does not allow administration. ${remedy}`,
    };
  }

  #restrictionRefusal(group: ApiGroup, headers: Headers): Refusal | undefined {
    const restriction = this.#restrictions.get(group);
    if (!restriction) return undefined;
    const given = headers[restriction.header];
    if (typeof given === "string" && timingSafeEqual(digest(given), digest(restriction.value))) {
      return undefined;
    }
    return {
      code: "RESTRICTED",
      header: restriction.header,
      message: `This API is restricted, expecting header '${restriction.header}'`,
    };
  }
}

function bearerOf({ authorization }: Headers): string | undefined {
  return BEARER.exec(authorization?.toString() ?? "")?.[1];
}
