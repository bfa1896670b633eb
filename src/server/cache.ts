import type { Clock } from "../base/clock.ts";
import type { Log } from "../base/log.ts";
import type { Scope } from "../base/scope.ts";
import { type Cache, ResponseCache } from "../model/cache.ts";
import type { ServerOptions } from "./options.ts";
import { VERSION } from "./version.ts";

/** The response cache, if it is on. Redis's client is loaded only where it is used. */
export async function openCache(
  { cacheBytes, redis, backendConfig, strictOutputs }: ServerOptions,
  parts: { clock: Clock; log: Log },
  owner: Scope,
): Promise<Cache | undefined> {
  if (!redis) return cacheBytes > 0 ? new ResponseCache(cacheBytes) : undefined;
  const { RedisCache } = await import("../model/redis/cache.ts");
  const backends = [...backendConfig].flatMap(([name, settings]) =>
    [...settings].map((each) => [name, each]),
  );
  const server = JSON.stringify([VERSION, strictOutputs, backends.sort()]);
  return owner.use(await RedisCache.open(redis, server, parts));
}
