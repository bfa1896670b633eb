import { defaultOptions, type ServerOptions } from "../../server/options.ts";
import { ignored, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { withSettings } from "../settings.ts";
import { UsageError } from "../usage-error.ts";
import { anyText, bytes } from "../values.ts";
import { REDIS_SETTINGS, redisOptions } from "./redis.ts";

const SIZE = works(
  "local,size",
  bytes(),
  defaultOptions().cacheBytes,
  "Memory for the responses of models that enable response_cache; 0 is off.",
);

export const CACHE_FLAGS = {
  config: withSettings("cache-config", "CACHE,KEY=VALUE", "A setting of the response cache.", [
    SIZE,
    ...REDIS_SETTINGS,
  ]),
  size: works("response-cache-byte-size", bytes(), undefined, "Older form of --cache-config=local,size."),
  directory: ignored("cache-directory", anyText("DIR"), "The cache is built in."),
};

export function cacheOptions(given: Given): Pick<ServerOptions, "cacheBytes" | "redis"> {
  const options = { cacheBytes: cacheBytes(given), redis: redisOptions(given) };
  if (options.cacheBytes > 0 && options.redis)
    throw new UsageError("both the local cache and the Redis cache are configured. Keep only one.");
  return options;
}

function cacheBytes(given: Given): number {
  if (given.has(SIZE) && given.has(CACHE_FLAGS.size)) {
    throw new UsageError("--response-cache-byte-size and --cache-config both size the cache. Keep only one.");
  }
  return given.get(CACHE_FLAGS.size) ?? given.get(SIZE);
}
