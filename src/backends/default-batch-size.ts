import type { BackendParts } from "./parts.ts";

export const DEFAULT_MAX_BATCH_SIZE = 4;

/** What auto-complete gives a model of this backend that can batch. The flag's value has been checked. */
export function defaultMaxBatchSize(backend: string, settings: BackendParts["backendConfig"]): number {
  const key = "default-max-batch-size";
  return Number(settings.get(backend)?.get(key) ?? settings.get("")?.get(key) ?? DEFAULT_MAX_BATCH_SIZE);
}
