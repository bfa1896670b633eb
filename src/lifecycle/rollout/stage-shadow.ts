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

/** A shadow that is still starting. The load goes on without it, and it joins later. */
export interface LateShadow<T extends Staged> extends Staged {
  readonly version: number;
  /** Never rejects. */
  readonly outcome: Promise<T | FailedShadow>;
  stop(): void;
}

export interface ShadowStart<T> {
  readonly settings: ShadowSettings;
  stage(abort: AbortSignal): Promise<T>;
  /** It serves already, and would be dropped by a load that went on without it. */
  readonly isKept: boolean;
}

/** How long a load waits for its shadow, after the other versions. */
const WAIT_US = 5 * US_PER_SECOND;

/** Starts a shadow beside the `others`. It cannot fail their load, and keeps it waiting only briefly. */
export async function stageShadow<T extends Staged>(
  { settings: { version, loadTimeoutSecs }, stage, isKept }: ShadowStart<T>,
  others: readonly Promise<unknown>[],
  clock: Clock,
  abort: AbortSignal,
): Promise<T | FailedShadow | LateShadow<T>> {
  const stopping = new AbortController();
  setMaxListeners(0, stopping.signal); // One for each instance that is starting.
  const stop = (): void => stopping.abort(unavailable("it is no longer wanted"));
  const settled = Promise.allSettled(others);

  async function withinLimit(): Promise<T | FailedShadow> {
    using _listening = onAbort(abort, (reason) => stopping.abort(reason));
    const staged = stage(stopping.signal).catch(
      (error: unknown): FailedShadow => ({
        version,
        failure: messageOf(error),
        commit: () => {},
        [Symbol.asyncDispose]: async () => {},
      }),
    );
    if ((await settled).some(({ status }) => status === "rejected")) stop();
    if (!(await within(clock, loadTimeoutSecs * US_PER_SECOND, staged))) {
      const limit = quote(OWN_PARAMETERS.shadowLoadTimeoutSecs);
      stopping.abort(
        unavailable(`it did not start within ${loadTimeoutSecs} s of the other versions. Raise ${limit}.`),
      );
    }
    return await staged;
  }

  const outcome = withinLimit();
  await settled;
  if (isKept || (await within(clock, WAIT_US, outcome))) return await outcome;
  return {
    version,
    outcome,
    stop,
    commit: () => {},
    [Symbol.asyncDispose]: async () => {
      stop();
      await (await outcome)[Symbol.asyncDispose]();
    },
  };
}

/** In a worker that ONNX models share, a shadow's crash or slow run would reach live requests. */
export function withOwnWorker(config: ModelConfig): ModelConfig {
  if (config.backend !== "onnxruntime") return config;
  const own = cloneConfig(config);
  own.parameters[OWN_PARAMETERS.shareWorker] = create(ModelParameterSchema, { stringValue: "false" });
  return own;
}
