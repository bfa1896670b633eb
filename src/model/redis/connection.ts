import type { ConnectionOptions } from "node:tls";
import { Redis } from "ioredis";
import { type Clock, type Timer, US_PER_SECOND, within } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import { messageOf } from "../../base/status.ts";
import type { RedisOptions } from "./options.ts";

const FIRST_RETRY_US = US_PER_SECOND / 4;
const LONGEST_RETRY_US = 4 * US_PER_SECOND;
const WARNING_INTERVAL_US = 60 * US_PER_SECOND;
const LAST_WRITES_US = US_PER_SECOND;
const MAX_PENDING_READS = 16_384;
export const MAX_PENDING_WRITE_BYTES = 32 * 1024 * 1024;
/** Stands for the objects around a write, so that many tiny ones count too. */
const WRITE_OVERHEAD_BYTES = 1024;
const PROBE_KEY = "despina:probe";

/**
 * One connection to Redis, which never fails its users and never holds them for longer than the look-up timeout.
 * The first late answer drops it, with all that is pending. Until a new one has answered a probe in time, reads
 * find nothing and writes are skipped, both at once.
 */
export class RedisConnection implements AsyncDisposable {
  /** Settles when the first connection is ready or has failed. */
  readonly tried: Promise<void>;
  readonly #options: RedisOptions;
  readonly #tls: ConnectionOptions | undefined;
  readonly #clock: Clock;
  readonly #log: Log;
  #client: Redis | undefined;
  /** Undefined unless the client is ready. */
  #readySinceUs: number | undefined;
  #retry: Timer | undefined;
  #retryUs = FIRST_RETRY_US;
  #pendingReads = 0;
  #pendingWriteBytes = 0;
  #isOutageLogged = false;
  readonly #warnedAtUs = { outage: -Infinity, write: -Infinity };

  constructor(options: RedisOptions, tls: ConnectionOptions | undefined, parts: { clock: Clock; log: Log }) {
    this.#options = options;
    this.#tls = tls;
    this.#clock = parts.clock;
    this.#log = parts.log;
    this.tried = this.#connect();
  }

  /** Never rejects. */
  async get(key: string): Promise<Buffer | undefined> {
    const client = this.#ready();
    if (!client || this.#pendingReads >= MAX_PENDING_READS) return undefined;
    this.#pendingReads += 1;
    try {
      return await this.#read(client, key);
    } catch (error) {
      this.#drop(client, error);
      return undefined;
    } finally {
      this.#pendingReads -= 1;
    }
  }

  /** `make` gives about `bytes`, and is called only if there is room for them. */
  set(key: string, bytes: number, make: () => Buffer): void {
    const client = this.#ready();
    const charge = bytes + WRITE_OVERHEAD_BYTES;
    if (!client || this.#pendingWriteBytes + charge > MAX_PENDING_WRITE_BYTES) return;
    const written = client.set(key, make(), "EX", this.#options.ttlSecs);
    this.#pendingWriteBytes += charge;
    void written
      .catch((error: Error) => {
        // After a failover, the host's name leads to the new primary, but this connection does not.
        if (error.name !== "ReplyError" || error.message.startsWith("READONLY")) this.#drop(client, error);
        else this.#warn("write", `refuses to keep responses: ${this.#describe(error)}. Hits go on.`);
      })
      .finally(() => {
        this.#pendingWriteBytes -= charge;
      });
  }

  /** Pending writes get a moment to arrive. */
  async [Symbol.asyncDispose](): Promise<void> {
    const [client, ready] = [this.#client, this.#ready()];
    this.#client = this.#readySinceUs = undefined;
    this.#retry?.cancel();
    if (ready) await within(this.#clock, LAST_WRITES_US, ready.quit()).catch(() => {});
    client?.disconnect();
  }

  #ready(): Redis | undefined {
    return this.#readySinceUs === undefined ? undefined : this.#client;
  }

  async #connect(): Promise<void> {
    const { host, port, user, password, db, connectTimeoutMs } = this.#options;
    const client = new Redis({
      ...{ host, port, username: user, password, db, tls: this.#tls },
      // Nothing is queued or tried again inside the library, where it would have no bound.
      ...{ lazyConnect: true, retryStrategy: null, enableOfflineQueue: false },
      ...{ connectTimeout: 0, disconnectTimeout: 0 },
      // So that GET and SET are all that an ACL has to allow.
      ...{ protocol: 2, enableReadyCheck: false, disableClientInfo: true },
    });
    this.#client = client;
    client.on("error", (error) => this.#drop(client, error));
    client.on("end", () => this.#drop(client, "it closed the connection"));
    try {
      await this.#inTime(client.connect(), connectTimeoutMs, "connection");
      await this.#read(client, PROBE_KEY);
    } catch (error) {
      this.#drop(client, error);
    }
    if (this.#client !== client) return;
    this.#readySinceUs = this.#clock.nowUs();
    if (this.#isOutageLogged) this.#log.info(`${this.#subject()} is in use again`);
    this.#isOutageLogged = false;
  }

  async #read(client: Redis, key: string): Promise<Buffer | undefined> {
    try {
      return (
        (await this.#inTime(client.getBuffer(key), this.#options.lookupTimeoutMs, "answer")) ?? undefined
      );
    } catch (error) {
      if (messageOf(error).startsWith("WRONGTYPE")) return undefined; // Somebody else's value.
      throw error;
    }
  }

  async #inTime<T>(work: Promise<T>, limitMs: number, what: "answer" | "connection"): Promise<T> {
    // If it is the server that was busy, the answer is there already, and one more turn of the event loop reads it.
    for (const limitUs of [limitMs * 1000, 0]) if (await within(this.#clock, limitUs, work)) return work;
    const setting = what === "answer" ? "socket_timeout" : "connect_timeout";
    throw new Error(`no ${what} within ${limitMs} ms (--cache-config=redis,${setting})`);
  }

  #drop(client: Redis, cause: unknown): void {
    if (this.#client !== client) return;
    const nowUs = this.#clock.nowUs();
    if (nowUs - (this.#readySinceUs ?? nowUs) > LONGEST_RETRY_US) this.#retryUs = FIRST_RETRY_US;
    this.#client = this.#readySinceUs = undefined;
    client.disconnect();
    this.#isOutageLogged ||= this.#warn(
      "outage",
      `cannot be used: ${this.#describe(cause)}. Requests go to the models until it is back.`,
    );
    this.#retry = this.#clock.after(this.#retryUs, () => void this.#connect());
    this.#retryUs = Math.min(2 * this.#retryUs, LONGEST_RETRY_US);
  }

  /** False if it is left out, because a Redis that comes and goes would fill the log. */
  #warn(kind: "outage" | "write", message: string): boolean {
    const nowUs = this.#clock.nowUs();
    if (nowUs - this.#warnedAtUs[kind] < WARNING_INTERVAL_US) return false;
    this.#warnedAtUs[kind] = nowUs;
    this.#log.warn(`${this.#subject()} ${message}`);
    return true;
  }

  #subject(): string {
    return `the Redis cache at ${this.#options.host}:${this.#options.port}`;
  }

  /** Redis repeats the arguments of a command that it does not know, which may be AUTH. */
  #describe(cause: unknown): string {
    const text = (messageOf(cause) || String((cause as NodeJS.ErrnoException).code))
      .replace(/, with args beginning with.*/s, "")
      .replace(/\.$/, "");
    return this.#options.password ? text.replaceAll(this.#options.password, "***") : text;
  }
}
