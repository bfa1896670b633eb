import { invalid, quote } from "../../base/status.ts";
import { DEFAULT_MAX_BATCH_SIZE } from "../default-batch-size.ts";
import type { BackendParts } from "../parts.ts";

/** From `--backend-config`. A thread count of 0 leaves the choice to the server. */
export interface BackendSettings {
  readonly defaultMaxBatchSize: number;
  /** Models share no threads, so this only makes the counts below override a model's own. */
  readonly globalThreadPool: boolean;
  readonly intra_op_thread_count: number;
  readonly inter_op_thread_count: number;
}

export function backendSettings(backendConfig: BackendParts["backendConfig"]): BackendSettings {
  const text = (key: string): string | undefined =>
    backendConfig.get("onnxruntime")?.get(key) ?? backendConfig.get("")?.get(key);
  const integer = (key: string, otherwise: number): number => {
    const value = text(key) ?? String(otherwise);
    if (/^-?\d{1,9}$/.test(value)) return Number(value);
    throw invalid(`--backend-config sets ${quote(key)} to ${quote(value)}, but it must be a whole number`);
  };
  return {
    defaultMaxBatchSize: integer("default-max-batch-size", DEFAULT_MAX_BATCH_SIZE),
    globalThreadPool: /^(true|yes|on|1)$/i.test(text("enable-global-threadpool") ?? ""),
    intra_op_thread_count: integer("intra_op_thread_count", 0),
    inter_op_thread_count: integer("inter_op_thread_count", 0),
  };
}
