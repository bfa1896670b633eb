import { createHash } from "node:crypto";
import { readFile } from "node:fs/promises";
import { type Clock, systemClock } from "../base/clock.ts";
import { type FollowParts, followFiles } from "../base/follow-files.ts";
import { KEY_VARIABLES } from "../base/key-variables.ts";
import { Scope } from "../base/scope.ts";
import { fileReasonOf, invalid } from "../base/status.ts";
import { decodeFile } from "../config/text/decode.ts";
import { Page } from "../metrics/page.ts";
import { Account } from "./account.ts";
import { type KeyEntry, LIMITS, type Limits, MAKE_ONE, parseKeys } from "./key-file.ts";
import { SequenceIds, SequenceSpace } from "./sequence-ids.ts";

/** What a key allows. An admin key allows inference too. */
export type Role = keyof typeof KEY_VARIABLES;

export const KEY_FLAGS = { inference: "api-key-file", admin: "admin-key-file" } as const;

const ROLES: readonly Role[] = ["inference", "admin"];
const LEAST_SAFE_LENGTH = 16;

export interface KnownKey {
  readonly role: Role;
  readonly name: string | undefined;
}

interface HashedEntry extends Omit<KeyEntry, "key">, KnownKey {
  readonly hash: string;
}

/** The server's API keys, and the accounts of their names. It keeps only digests, and no message of it holds a key. */
export class KeyRing implements AsyncDisposable {
  readonly sequenceIds = new SequenceIds();
  /** Grows whenever the keys change. */
  revision = 0;
  readonly #clock: Clock;
  #sources = new Map<string, readonly HashedEntry[]>();
  /** By digest, so the time of a look-up tells nothing of any key. */
  #keys = new Map<string, HashedEntry>();
  #roles = new Set<Role>();
  #names: readonly string[] = [];
  /** Those of removed names too: taking a line out and putting it back forgives nothing. */
  readonly #accounts = new Map<string | undefined, Account>();
  readonly #following = new Scope();

  constructor(clock: Clock = systemClock) {
    this.#clock = clock;
  }

  /** Joins the keys of the environment and of the files, and follows changes to the files. */
  static async open(
    files: Readonly<Record<Role, string | undefined>>,
    env: NodeJS.ProcessEnv,
    parts: FollowParts,
  ): Promise<KeyRing> {
    await using starting = new Scope();
    const ring = starting.use(new KeyRing(parts.clock));
    for (const role of ROLES) {
      const [variable, file] = [KEY_VARIABLES[role], files[role]];
      const take = (text: string, source: string): void => {
        const entries = parseKeys(text, source);
        ring.#replace(
          source,
          entries.map(({ key, ...rest }) => ({ ...rest, role, hash: hashOf(key) })),
        );
        if (entries.some(({ key }) => key.length < LEAST_SAFE_LENGTH))
          parts.log.warn(`${source} holds a key that is short enough to guess. ${MAKE_ONE}`);
        if (!ring.has("inference") && entries.some(({ limits }) => Object.keys(limits).length > 0)) {
          parts.log.warn(
            `${source} sets limits, but a client that sends no key can infer without any. Set --${KEY_FLAGS.inference}.`,
          );
        }
      };
      if (env[variable] !== undefined) take(env[variable], variable);
      if (file === undefined) continue;
      const source = `--${KEY_FLAGS[role]} '${file}'`;
      const read = async (): Promise<void> => take(await readText(file, role), source);
      ring.#following.use(await followFiles([file], source, read, parts));
    }
    starting.move();
    return ring;
  }

  /** Never changes, since a source without a key is refused. */
  has(role: Role): boolean {
    return this.#roles.has(role);
  }

  get isEmpty(): boolean {
    return this.#roles.size === 0;
  }

  /** Whether any key has, or has had, a name. */
  get hasAccounts(): boolean {
    return this.#accounts.size > 0;
  }

  find(key: string): KnownKey | undefined {
    return this.#keys.get(hashOf(key));
  }

  accountOf(name: string | undefined): Account {
    let account = this.#accounts.get(name);
    if (!account) {
      account = new Account(name, new SequenceSpace(this.sequenceIds, name !== undefined), this.#clock);
      this.#accounts.set(name, account);
    }
    return account;
  }

  /** In Prometheus's text format. Only the names that are in use have series. */
  renderMetrics(): string {
    const page = new Page();
    for (const name of this.#names) this.accountOf(name).addTo(page);
    return page.toString();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#following[Symbol.asyncDispose]();
  }

  /** Throws, having changed nothing, if lines contradict each other. */
  #replace(source: string, entries: readonly HashedEntry[]): void {
    const sources = new Map(this.#sources).set(source, entries);
    const all = [...sources.values()].flat();
    const keys = byHash(all);
    const limits = limitsByName(all);
    this.#sources = sources;
    this.#keys = keys;
    this.#roles = new Set(all.map(({ role }) => role));
    this.#names = [...limits.keys()];
    for (const [name, own] of limits) this.accountOf(name).setLimits(own);
    this.revision += 1;
  }
}

/** Digests have one length, so the time of a comparison does not give away the length of the secret. */
export function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

function hashOf(key: string): string {
  return digest(key).toString("base64");
}

/** Admin keys come last, so a key of both kinds is one of them. */
function byHash(entries: readonly HashedEntry[]): Map<string, HashedEntry> {
  const keys = new Map<string, HashedEntry>();
  for (const entry of entries) {
    const earlier = keys.get(entry.hash);
    if (earlier && earlier.name !== entry.name)
      throw invalid(
        `${entry.place} repeats the key of ${earlier.place}, but not its name. Keep one of them.`,
      );
    keys.set(entry.hash, entry);
  }
  const exposing = entries.find(({ name }) => name !== undefined && keys.has(hashOf(name)));
  if (exposing) throw invalid(`the name on ${exposing.place} is a key, and logs show names. Choose another.`);
  return keys;
}

/** A limit on any line of a name holds for all its keys, so a new key needs only the name. */
function limitsByName(entries: readonly HashedEntry[]): Map<string, Limits> {
  const found = new Map<string, Limits>();
  for (const { name, limits, place } of entries) {
    if (name === undefined) continue;
    const known = found.get(name) ?? {};
    const differing = LIMITS.find(
      (each) => known[each] && limits[each] && JSON.stringify(known[each]) !== JSON.stringify(limits[each]),
    );
    if (differing) {
      const first = entries.find((each) => each.name === name && each.limits[differing]);
      throw invalid(
        `${place} and ${first?.place} have one name, but differ in ${differing}=. Keys of one name share their ` +
          "limits: give each limit once, or use two names.",
      );
    }
    found.set(name, { ...known, ...limits });
  }
  return found;
}

async function readText(file: string, role: Role): Promise<string> {
  const bytes = await readFile(file).catch((error: unknown) => {
    // The path stays out, in case it is the key itself, given by mistake.
    const reason = fileReasonOf(error);
    throw invalid(
      `cannot read --${KEY_FLAGS[role]}: ${reason}. Give it a path, or put the key in ${KEY_VARIABLES[role]}.`,
    );
  });
  return decodeFile(bytes).text;
}
