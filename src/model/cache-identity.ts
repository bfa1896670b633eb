import { createHash } from "node:crypto";
import { readdir } from "node:fs/promises";
import { quote, toStatus } from "../base/status.ts";
import { givenConfigToJson } from "../config/json.ts";
import { withoutLiveSettings } from "../config/rollout.ts";
import { isDecoupled } from "../config/tensor-specs.ts";
import type { ModelSource } from "../contract/backend.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { CONFIG_FILE } from "../repository/config-file.ts";
import { Fingerprints } from "../repository/fingerprints.ts";
import { versionsIn } from "../repository/store.ts";
import type { ModelIdentity } from "./cache.ts";
import type { ModelId, ModelParts } from "./parts.ts";

/** Git's folder, and the dated ones of a Kubernetes volume, differ between replicas. Other hidden files may be read. */
const BOOKKEEPING = /^\.git$|^\.\./;

/** Of a model whose answers must not be shared. */
const NO_IDENTITY: ModelIdentity = { digest: "", holds: () => false };

/** Called once the instances have started. `isMixed` tells whether one has since restarted from other files. */
export type Identify = (config: ModelConfig, isMixed: () => boolean) => Promise<ModelIdentity>;

/**
 * Digests a model's files before anything reads them, for a cache that is shared. Models that do not ask for the
 * cache need this too, because an ensemble that does may link them at any time.
 */
export async function beginIdentity(
  id: ModelId,
  source: ModelSource,
  filesChanged: () => Promise<boolean>,
  { cache, log }: ModelParts,
  abort: AbortSignal,
): Promise<Identify> {
  const isCacheable =
    !isDecoupled(source.config) && source.config.schedulingChoice.case !== "sequenceBatching";
  if (!cache?.isShared || !isCacheable) return async () => NO_IDENTITY;
  const files = await digestOfFiles(source, abort).catch(toStatus);
  await cache.opened?.(abort);
  return async (config, isMixed) => {
    if (typeof files === "string" && !(await filesChanged()))
      return { digest: digestOf(id, config, [files]), holds: () => !isMixed() };
    const why = typeof files === "string" ? "its files changed during the load" : files.message;
    log.warn(
      `model ${quote(id.name)} and its ensembles cannot use the Redis cache until it is loaded again: ${why}`,
    );
    return NO_IDENTITY;
  };
}

export function ensembleIdentity(
  id: ModelId,
  config: ModelConfig,
  members: readonly ModelIdentity[],
): ModelIdentity {
  if (members.includes(NO_IDENTITY)) return NO_IDENTITY;
  const digests = members.map(({ digest }) => digest);
  return { digest: digestOf(id, config, digests), holds: () => members.every((member) => member.holds()) };
}

/** By content alone, so that replicas agree wherever their files lie. The configuration counts by what it says. */
async function digestOfFiles({ directory, version }: ModelSource, abort: AbortSignal): Promise<string> {
  const others = (await versionsIn(directory)).filter((each) => each !== version).map(String);
  const names = (await readdir(directory)).filter(
    (name) => !others.includes(name) && name !== CONFIG_FILE && !BOOKKEEPING.test(name),
  );
  return new Fingerprints().of(directory, names, abort);
}

function digestOf(
  { name, version, namespace }: ModelId,
  config: ModelConfig,
  more: readonly string[],
): string {
  const said = givenConfigToJson(config, withoutLiveSettings(config));
  return createHash("sha256")
    .update(JSON.stringify([namespace, name, version, said, more]))
    .digest("base64");
}
