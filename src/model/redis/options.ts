/** A user name or password that is undefined comes from the environment. */
export interface RedisOptions {
  readonly host: string;
  readonly port: number;
  readonly user: string | undefined;
  readonly password: string | undefined;
  readonly db: number;
  readonly connectTimeoutMs: number;
  /** The longest that a request waits for Redis. */
  readonly lookupTimeoutMs: number;
  readonly ttlSecs: number;
  readonly tls: RedisTls | undefined;
}

export interface RedisTls {
  readonly certFile: string | undefined;
  readonly keyFile: string | undefined;
  readonly caFile: string | undefined;
  readonly caDirectory: string | undefined;
  readonly serverName: string | undefined;
}

export const REDIS_DEFAULTS = { db: 0, connectTimeoutMs: 2000, lookupTimeoutMs: 250, ttlSecs: 86_400 };
