import { createHash } from "node:crypto";
import { givenConfigToJson } from "../config/json.ts";
import { withoutLiveSettings } from "../config/rollout.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Snapshot } from "../repository/store.ts";

/** Equal as long as a running generation can stay. Its instances, its share and its sibling versions may change. */
export function generationKey(config: ModelConfig, filesDigest: string): string {
  return digest([givenConfigToJson(config, withoutLiveSettings(config)), filesDigest]);
}

/** Equal if nothing at all has changed. */
export function snapshotKey({ config, versions }: Snapshot): string {
  return digest([givenConfigToJson(config), [...versions]]);
}

function digest(parts: readonly unknown[]): string {
  return createHash("sha256").update(JSON.stringify(parts)).digest("base64");
}
