import type { ResourceSupply } from "../../limiter/limiter.ts";
import { defaultOptions, type ServerOptions } from "../../server/options.ts";
import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { choice, expected, integer, type ValueType } from "../values.ts";

const EVERY_DEVICE = -1;

const supply: ValueType<ResourceSupply> = {
  placeholder: "NAME:COUNT[:GPU]",
  parse(text) {
    const [name, count, deviceText = `${EVERY_DEVICE}`, extra] = text.split(":");
    if (!name || count === undefined || extra !== undefined) throw expected(supply.placeholder, text);
    const device = integer(EVERY_DEVICE).parse(deviceText);
    return { name, count: integer(0).parse(count), device: device === EVERY_DEVICE ? undefined : device };
  },
};

export const RATE_LIMIT_FLAGS = {
  mode: works(
    "rate-limit",
    choice("execution_count", "off"),
    defaultOptions().rateLimit.enabled ? "execution_count" : "off",
    "Run an instance only when the resources in its rate_limiter are free.",
  ),
  supply: works(
    "rate-limit-resource",
    supply,
    undefined,
    "The supply of a resource, on one GPU or on each device. Unless set, it is the largest single demand.",
    { repeatable: true },
  ),
};

export function rateLimitOptions(given: Given): ServerOptions["rateLimit"] {
  const enabled = given.get(RATE_LIMIT_FLAGS.mode) === "execution_count";
  if (!enabled) given.noteUnused([RATE_LIMIT_FLAGS.supply], "without --rate-limit=execution_count");
  // As in Triton, a supply given twice is the smaller of the two.
  const smallest = new Map<string, ResourceSupply>();
  for (const each of given.all(RATE_LIMIT_FLAGS.supply)) {
    const key = `${each.name}:${each.device}`;
    if (each.count < (smallest.get(key)?.count ?? Infinity)) smallest.set(key, each);
  }
  return { enabled, supplies: [...smallest.values()] };
}
