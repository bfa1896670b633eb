import { setMaxListeners } from "node:events";
import { create } from "@bufbuild/protobuf";
import { onAbort } from "../../base/abort.ts";
import { type Clock, US_PER_SECOND, within } from "../../base/clock.ts";
import { messageOf, quote, unavailable } from "../../base/status.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import type { ShadowSettings } from "../../config/rollout.ts";
import { cloneConfig } from "../../config/written-zero.ts";
import { type ModelConfig, ModelParameterSchema } from "../../generated/model_config_pb.ts";
import type { Staged } from "../../model/staged.ts";

/** A shadow that did not start. The load goes on without it. */
export interface FailedShadow extends Staged {
  readonly version: number;
  readonly failure: string;
}

/** Starts a shadow beside the `others`. It cannot fail their load, and keeps it waiting only so long. */
export async function stageShadow<T extends Staged>(
  { version, loadTimeoutSecs }: ShadowSettings,
  stage: (abort: AbortSignal) => Promise<T>,
  others: readonly Promise<unknown>[],
  clock: Clock,
  abort: AbortSignal,
): Promise<T | FailedShadow> {
  const stop = new AbortController();
  setMaxListeners(0, stop.signal); // One for each instance that is starting.
  using _listening = onAbort(abort, (reason) => stop.abort(reason));
  const staged = stage(stop.signal).catch(
    (error: unknown): FailedShadow => ({
      version,
      failure: messageOf(error),
      commit: () => {},
      [Symbol.asyncDispose]: async () => {},
    }),
  );
  const haveFailed = (await Promise.allSettled(others)).some(({ status }) => status === "rejected");
  if (haveFailed || !(await within(clock, loadTimeoutSecs * US_PER_SECOND, staged))) {
    const limit = quote(OWN_PARAMETERS.shadowLoadTimeoutSecs);
    stop.abort(
      unavailable(`it did not start within ${loadTimeoutSecs} s of the other versions. Raise ${limit}.`),
    );
  }
  return await staged;
}

/** In a worker that ONNX models share, a shadow's crash or slow run would reach live requests. */
export function withOwnWorker(config: ModelConfig): ModelConfig {
  if (config.backend !== "onnxruntime") return config;
  const own = cloneConfig(config);
  own.parameters[OWN_PARAMETERS.shareWorker] = create(ModelParameterSchema, { stringValue: "false" });
  return own;
}
