import { REDIS_VARIABLES } from "../../base/key-variables.ts";
import { REDIS_DEFAULTS as DEFAULTS, type RedisOptions } from "../../model/redis/options.ts";
import { type Flag, ignored, refused, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { UsageError } from "../usage-error.ts";
import { anyText, bool, integer, named, type ValueType } from "../values.ts";

const LONGEST = 2 ** 31 - 1;

/** Such a value would reach the log, by an error or as the host's name, with the password that it may hold. */
function single<T>({ placeholder, parse }: ValueType<T>): ValueType<T> {
  return {
    placeholder,
    parse(text) {
      if (!/[=@]|:\/\/|,password/.test(text)) return parse(text);
      throw new UsageError("expected one plain value, and no URL. Give each setting its own --cache-config.");
    },
  };
}

const text = (placeholder: string) => single(anyText(placeholder));
const milliseconds = single(named("MS", integer(0, LONGEST)));

const TLS = {
  cert: works("redis,cert", anyText("FILE"), undefined, "The client's certificate."),
  key: works("redis,key", anyText("FILE"), undefined, "Its private key."),
  ca: works("redis,cacert", anyText("FILE"), undefined, "Trust these certificates, and not the usual ones."),
  caDirectory: works("redis,cacert_dir", anyText("DIR"), undefined, "Likewise, a folder of them."),
  serverName: works(
    "redis,sni",
    text("NAME"),
    undefined,
    "The name in Redis's certificate, if not its host.",
  ),
};

const SETTINGS = {
  host: works(
    "redis,host",
    text("HOST"),
    undefined,
    "Keep the responses in this Redis, which replicas can share.",
  ),
  port: works("redis,port", single(named("PORT", integer(1, 65535))), undefined, "Its port. Required."),
  user: works("redis,user", anyText("NAME"), undefined, `Or set ${REDIS_VARIABLES.user}.`),
  password: works(
    "redis,password",
    anyText("TEXT"),
    undefined,
    `Better set ${REDIS_VARIABLES.password}: other processes can read a command line.`,
  ),
  db: works("redis,db", single(integer(0, LONGEST)), DEFAULTS.db, "The number of the database."),
  connectTimeout: works(
    "redis,connect_timeout",
    milliseconds,
    DEFAULTS.connectTimeoutMs,
    "How long connecting may take; 0 is the default.",
  ),
  lookupTimeout: works(
    "redis,socket_timeout",
    milliseconds,
    DEFAULTS.lookupTimeoutMs,
    "How long a request waits for Redis before it goes to the model; 0 is the default.",
  ),
  ttl: works("redis,ttl_secs", single(integer(1, LONGEST)), DEFAULTS.ttlSecs, "How long an entry lasts.", {
    ours: true,
  }),
  tls: works("redis,tls_enabled", single(bool), false, "Connect with TLS."),
  ...TLS,
  poolSize: ignored("redis,pool_size", single(integer(0)), "One connection carries all look-ups at once."),
  waitTimeout: ignored("redis,wait_timeout", milliseconds, "No look-up waits for a connection."),
  other: refused("redis,*", anyText("VALUE"), "The Redis cache has no such setting. See despina --help."),
};

export const REDIS_SETTINGS: readonly Flag[] = Object.values(SETTINGS);

export function redisOptions(given: Given): RedisOptions | undefined {
  if (!given.uses(...REDIS_SETTINGS).some(({ flag }) => flag.status === "works")) return undefined;
  const [host, port] = [given.get(SETTINGS.host), given.get(SETTINGS.port)];
  if (host === undefined || port === undefined) {
    throw new UsageError(
      "Failed to initialize RedisCache, didn't specify address. Must at a minimum specify 'host' and 'port': " +
        "--cache-config=redis,host=HOST --cache-config=redis,port=6379.",
    );
  }
  return {
    host,
    port,
    user: given.get(SETTINGS.user),
    password: given.get(SETTINGS.password),
    db: given.get(SETTINGS.db),
    // In Triton, 0 waits for ever.
    connectTimeoutMs: given.get(SETTINGS.connectTimeout) || DEFAULTS.connectTimeoutMs,
    lookupTimeoutMs: given.get(SETTINGS.lookupTimeout) || DEFAULTS.lookupTimeoutMs,
    ttlSecs: given.get(SETTINGS.ttl),
    tls: tlsOf(given),
  };
}

function tlsOf(given: Given): RedisOptions["tls"] {
  if (!given.get(SETTINGS.tls)) {
    given.noteUnused(Object.values(TLS), "without --cache-config=redis,tls_enabled=true");
    return undefined;
  }
  if (given.has(TLS.cert) !== given.has(TLS.key))
    throw new UsageError("--cache-config=redis,cert and redis,key go together. Give both, or neither.");
  return {
    certFile: given.get(TLS.cert),
    keyFile: given.get(TLS.key),
    caFile: given.get(TLS.ca),
    caDirectory: given.get(TLS.caDirectory),
    serverName: given.get(TLS.serverName),
  };
}
