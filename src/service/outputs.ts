import type { Log } from "../base/log.ts";
import { invalid, quote, stackOfFault, toStatus } from "../base/status.ts";
import type { Steps } from "../base/steps.ts";
import { discard, errorResponse, type InferResponse } from "../contract/inference.ts";
import type { Reply } from "../flow/client-call.ts";
import { checkClassifiable, classify } from "../model/classify.ts";
import type { ModelDescription } from "../model/description.ts";
import type { Generation } from "../model/generation.ts";
import { faultInResponse } from "../model/tracked-request.ts";
import { EMPTY } from "../tensor/payload.ts";
import type { ClientOutput, DeliveredOutput } from "./api.ts";
import type { ClientMemory, RegionSlice } from "./client-memory.ts";

/** How a client wants one output, other than as it is. */
interface OutputOptions {
  readonly classes: number;
  readonly slice: RegionSlice | undefined;
}

/**
 * Turns outputs into classes, or writes them to the client's shared memory. Undefined if the client wants
 * neither. Throws for options that cannot be met.
 */
export function outputConverter(
  outputs: readonly ClientOutput[],
  { signature, description }: Generation,
  { memory, log }: { readonly memory: ClientMemory; readonly log: Log },
  timing: { readonly requestId: string },
): Reply["convert"] {
  let options: Map<string, OutputOptions> | undefined;
  for (const { name, parameters } of outputs) {
    if (!parameters) continue;
    const classes = parameters.get("classification") ?? 0n;
    if (typeof classes !== "bigint" || classes < 0n) {
      throw invalid(`'classification' of output ${quote(name)} must be a whole number that is not negative`);
    }
    const slice = memory.locate(parameters, name);
    if (classes === 0n && !slice) continue;
    if (classes > 0n && slice)
      throw invalid("Output can't set both 'shared_memory_region' and 'classification'");
    if (classes > 0n) checkClassifiable(name, signature.output(name).datatype);
    options ??= new Map();
    options.set(name, { classes: Number(classes), slice });
  }
  const chosen = options;
  return chosen && ((response) => convert(response, chosen, description, log, timing.requestId));
}

/** If one output does not fit its region, none is written. */
function* convert(
  response: InferResponse,
  options: ReadonlyMap<string, OutputOptions>,
  { name: model, config, labels }: ModelDescription,
  log: Log,
  requestId: string,
): Steps<InferResponse> {
  try {
    for (const { name, data } of response.outputs) options.get(name)?.slice?.checkFits(data);
    const outputs: DeliveredOutput[] = [];
    for (const output of response.outputs) {
      const { slice, classes = 0 } = options.get(output.name) ?? {};
      slice?.write(output.data);
      if (slice) outputs.push({ ...output, data: EMPTY, inSharedMemory: true });
      else if (classes === 0) outputs.push(output);
      else
        outputs.push(
          yield* classify(output, classes, config.maxBatchSize > 0, labels.get(output.name) ?? []),
        );
    }
    return { ...response, outputs };
  } catch (thrown) {
    const stack = stackOfFault(thrown);
    if (stack) log.error(faultInResponse(model, requestId, stack));
    discard(response);
    return errorResponse(toStatus(thrown));
  }
}
