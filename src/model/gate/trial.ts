import { backendNamed } from "../../backends/table.ts";
import { onAbort } from "../../base/abort.ts";
import { US_PER_SECOND, within } from "../../base/clock.ts";
import { messageOf, quote, StatusError, toStatus } from "../../base/status.ts";
import { compareAnswers } from "../../compare/compare.ts";
import { Tally } from "../../compare/tally.ts";
import { ACCEPT, TOLERANCE } from "../../config/gate.ts";
import { isDecoupled } from "../../config/tensor-specs.ts";
import { Call } from "../../contract/call.ts";
import { discard, type InferRequest, type InferResponse } from "../../contract/inference.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { Generation } from "../generation.ts";
import type { InstancePool } from "../instances/pool.ts";
import { OutputCheck } from "../output-check.ts";
import type { ModelParts } from "../parts.ts";
import { bytesOf, copiesOf, type Example, type Sample } from "./sample.ts";

/** Trying the load again would only let an update through by chance. */
export class GateRefusal extends StatusError {}

type NewGeneration = Generation<InstancePool>;

/**
 * Replays on a generation that does not serve yet what its predecessor was asked. Throws if it must not take
 * over. Its own parameters decide, and it keeps the replays as its first sample.
 */
export async function putOnTrial(
  candidate: NewGeneration,
  predecessor: Generation,
  parts: ModelParts,
  abort: AbortSignal,
): Promise<void> {
  const { gating } = candidate;
  const { clock, log } = parts;
  const update = `the update of model ${quote(candidate.name)} version ${candidate.version}`;
  const before = predecessor.gating?.sample;
  if (!gating) {
    if (before) log.info(`${update} is not checked, because it has no '${TOLERANCE}'`);
    return;
  }
  const { sample, meter } = gating;
  const { accept, timeoutSecs } = sample.gate;
  const examples = before?.examples() ?? [];
  const isAccepted = accept !== "" && accept !== before?.gate.accept;
  if (isAccepted || examples.length === 0) {
    const why = isAccepted ? `it has a new '${ACCEPT}'` : "no request has been sampled";
    log.info(`${update} is not checked, because ${why}`);
    return;
  }

  abort.throwIfAborted();
  using _listening = onAbort(abort, (reason) => candidate.cutShort(reason));
  meter.muted = true;
  const trial = new Trial(candidate, sample, parts).run(examples);
  if (!(await within(clock, timeoutSecs * US_PER_SECOND, trial))) {
    const late = refusal(
      `${examples.length} recent requests took more than ${timeoutSecs} s ('despina.gate.timeout_secs')`,
    );
    candidate.cutShort(late);
    await trial.catch(() => {});
    throw late;
  }
  meter.muted = false;
  log.info(`${update} has passed its gate on ${examples.length} recent requests`);
}

/** Goes past the statistics, the cache and the traces, straight to the scheduler. */
class Trial {
  readonly #candidate: NewGeneration;
  readonly #sample: Sample;
  readonly #parts: ModelParts;
  readonly #outputCheck: OutputCheck;

  constructor(candidate: NewGeneration, sample: Sample, parts: ModelParts) {
    this.#candidate = candidate;
    this.#sample = sample;
    this.#parts = parts;
    const rules = {
      model: candidate.name,
      decoupled: isDecoupled(candidate.config),
      strict: parts.strictOutputs,
      squeezes: backendNamed(candidate.config.backend).squeezesOutputs,
    };
    this.#outputCheck = new OutputCheck(candidate.signature, rules, parts.log);
  }

  /** Leaves the instances idle, whatever the outcome. */
  async run(examples: readonly Example[]): Promise<void> {
    try {
      await this.#judge(examples);
    } finally {
      // An answer may come before its `execute` has returned and been counted.
      await Promise.all(this.#candidate.runner.dispatcher.serving.map((running) => running.idle()));
    }
  }

  /** One at a time, which no queue's bound refuses and which takes little from the generation that serves. */
  async #judge(examples: readonly Example[]): Promise<void> {
    const { gate } = this.#sample;
    const tally = new Tally(gate.toleranceOf);
    for (const { request, outputs: before } of examples) {
      const outputs = await this.#replay(this.#admit(request)).catch((error: unknown) => {
        // The model's message may quote the request.
        this.#parts.log.verbose(
          `a replay on model ${quote(this.#candidate.name)} failed: ${messageOf(error)}`,
        );
        throw refusal(
          `a recent request that succeeded now fails with ${toStatus(error).code} (--log-verbose=1 logs the error)`,
        );
      });
      if (!outputs) throw refusal("the answer to a recent request has grown past 'despina.gate.max_bytes'");
      const difference = tally.add(compareAnswers(before, outputs, gate.toleranceOf));
      if (difference?.breaks) throw refusal(`for a recent request, ${difference.what}`);
      this.#sample.add({ request, outputs });
    }
    const { differing: drifted, worst, shortfall } = tally;
    if (shortfall) throw refusal(`over ${examples.length} recent requests, ${shortfall}`);
    if (drifted * 100 > gate.maxDriftedPercent * examples.length) {
      throw refusal(
        `${drifted} of ${examples.length} recent requests drifted past the tolerance: ${worst?.what}`,
      );
    }
  }

  #admit(request: InferRequest): InferRequest {
    try {
      return this.#candidate.signature.admit({ ...request, timeoutUs: 0 });
    } catch (error) {
      throw refusal(`a recent request no longer fits: ${messageOf(error).replace(/\.$/, "")}`);
    }
  }

  /** Undefined if the answer is too large to keep. */
  #replay(request: InferRequest): Promise<Tensor[] | undefined> {
    const { signature, runner } = this.#candidate;
    return new Promise((resolve, reject) => {
      const outputs: Tensor[] = [];
      let bytes = 0;
      let error: StatusError | undefined;
      const respond = (given: InferResponse | undefined, final: boolean): void => {
        const response =
          given && this.#outputCheck.apply(signature.present(given, request.outputs), request.outputs);
        error ??= response?.error;
        bytes += bytesOf(response?.outputs ?? []);
        const fits = bytes <= this.#sample.gate.maxBytes;
        if (fits) outputs.push(...copiesOf(response?.outputs ?? []));
        discard(response);
        if (!final) {
          if (error || !fits) call.cancel();
          return;
        }
        runner.ended(call);
        if (error && fits) reject(error);
        else resolve(fits ? outputs : undefined);
      };
      const call = new Call(request, { respond });
      call.batchSize = signature.batchSizeOf(request);
      call.queuedUs = this.#parts.clock.nowUs();
      this.#candidate.refuseIfCutShort();
      runner.run(call);
    });
  }
}

function refusal(why: string): StatusError {
  return new GateRefusal(
    "INVALID_ARG",
    `the update was refused by its gate: ${why}. If the change is intended, give '${ACCEPT}' a new value.`,
  );
}
