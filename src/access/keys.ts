import { createHash, timingSafeEqual } from "node:crypto";
import { readFile } from "node:fs/promises";
import { type FollowParts, followFiles } from "../base/follow-files.ts";
import { KEY_VARIABLES } from "../base/key-variables.ts";
import { Scope } from "../base/scope.ts";
import { invalid, messageOf } from "../base/status.ts";
import { decodeFile } from "../config/text/decode.ts";

/** What a key allows. An admin key allows inference too. */
export type Role = keyof typeof KEY_VARIABLES;

export const KEY_FLAGS = { inference: "api-key-file", admin: "admin-key-file" } as const;

const ROLES: readonly Role[] = ["inference", "admin"];
const LEAST_SAFE_LENGTH = 16;

/** The server's API keys. It keeps only their digests, and no message of it holds a key. */
export class KeyRing implements AsyncDisposable {
  readonly #digests: Record<Role, readonly Buffer[]> = { inference: [], admin: [] };
  readonly #names = new Map<string, string>();
  readonly #following = new Scope();

  /** Joins the keys of the environment and of the files, and follows changes to the files. */
  static async open(
    files: Readonly<Record<Role, string | undefined>>,
    env: NodeJS.ProcessEnv,
    parts: FollowParts,
  ): Promise<KeyRing> {
    await using starting = new Scope();
    const ring = starting.use(new KeyRing());
    for (const role of ROLES) {
      const [variable, file] = [KEY_VARIABLES[role], files[role]];
      const digestsOf = (text: string, source: string): Buffer[] => {
        const keys = parseKeys(
          text.replace(/^(\S+) +name=([\w.-]+)$/gm, (_, key: string, name: string) => {
            ring.#names.set(digest(key).toString("hex"), name);
            return key;
          }),
          source,
        );
        if (keys.some(({ length }) => length < LEAST_SAFE_LENGTH)) {
          parts.log.warn(`${source} holds a key that is short enough to guess. ${MAKE_ONE}`);
        }
        return keys.map(digest);
      };
      const fixed = env[variable] === undefined ? [] : digestsOf(env[variable], variable);
      ring.#digests[role] = fixed;
      if (file === undefined) continue;
      const source = `--${KEY_FLAGS[role]} '${file}'`;
      const read = async (): Promise<void> => {
        ring.#digests[role] = [...fixed, ...digestsOf(await readText(file, role), source)];
      };
      ring.#following.use(await followFiles([file], source, read, parts));
    }
    starting.move();
    return ring;
  }

  /** Never changes, since a source without a key is refused. */
  has(role: Role): boolean {
    return this.#digests[role].length > 0;
  }

  get isEmpty(): boolean {
    return !this.has("inference") && !this.has("admin");
  }

  get hasNames(): boolean {
    return this.#names.size > 0;
  }

  nameOf(key: string): string | undefined {
    return this.#names.get(digest(key).toString("hex"));
  }

  /** Compares with every key, so that the time tells nothing of any. */
  roleOf(key: string): Role | undefined {
    const given = digest(key);
    let found: Role | undefined;
    for (const role of ROLES) {
      for (const known of this.#digests[role]) if (timingSafeEqual(given, known)) found = role;
    }
    return found;
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.#following[Symbol.asyncDispose]();
  }
}

/** Digests have one length, so the time of a comparison does not give away the length of the secret. */
export function digest(text: string): Buffer {
  return createHash("sha256").update(text).digest();
}

const MAKE_ONE = "Make a key with: openssl rand -hex 32";
const COMMENT = /(?:^|\s)#.*/;
const IN_QUOTES = /^["'“‘](.*)["'”’]$/;
/** Printable ASCII without quotes. `=` is only base64's padding, so that NAME=KEY is not taken for a key. */
const KEY = /^[!#-&(-<>-~]+=*$/;

/** Keys stand one on a line or between commas. A source without one is an error, never an open door. */
export function parseKeys(text: string, source: string): string[] {
  const keys = text.split("\n").flatMap((line, at) => {
    const items = line.replace(COMMENT, "").split(",");
    const found = items.map((item) => item.trim().replace(IN_QUOTES, "$1")).filter((key) => key !== "");
    if (found.every((key) => KEY.test(key))) return found;
    throw invalid(
      `line ${at + 1} of ${source} is not a key. Write the key alone, in ASCII, with no space, ` +
        "no quote and no NAME= before it. A note goes after ' #'.",
    );
  });
  if (keys.length === 0) throw invalid(`${source} holds no key. ${MAKE_ONE}`);
  return keys;
}

async function readText(file: string, role: Role): Promise<string> {
  const bytes = await readFile(file).catch((error: unknown) => {
    // The path stays out, in case it is the key itself, given by mistake.
    const reason = messageOf(error).split(",")[0];
    throw invalid(
      `cannot read --${KEY_FLAGS[role]}: ${reason}. Give it a path, or put the key in ${KEY_VARIABLES[role]}.`,
    );
  });
  return decodeFile(bytes).text;
}
