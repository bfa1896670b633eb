import { backendNamed } from "../../backends/table.ts";
import { onAbort } from "../../base/abort.ts";
import { US_PER_SECOND, within } from "../../base/clock.ts";
import type { Log } from "../../base/log.ts";
import { messageOf, quote, StatusError, toStatus } from "../../base/status.ts";
import { finishSteps } from "../../base/steps.ts";
import { compareAnswers } from "../../compare/compare.ts";
import { Tally } from "../../compare/tally.ts";
import { ACCEPT, type Gate, RECORDING, TOLERANCE } from "../../config/gate.ts";
import { isDecoupled } from "../../config/tensor-specs.ts";
import { Call } from "../../contract/call.ts";
import { bytesOf, copiesOf } from "../../contract/copies.ts";
import { discard, type InferRequest, type InferResponse } from "../../contract/inference.ts";
import { isNumberType } from "../../tensor/numbers.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import { classify } from "../classify.ts";
import type { Generation } from "../generation.ts";
import type { InstancePool } from "../instances/pool.ts";
import { OutputCheck } from "../output-check.ts";
import type { ModelParts } from "../parts.ts";
import { readRecordedSample } from "./recorded-sample.ts";
import type { Example, Sample } from "./sample.ts";

/** Trying the load again would only let an update through by chance. */
export class GateRefusal extends StatusError {
  /** If a recording refused it: the versions that may serve in its place. */
  earlier: { readonly from: number; readonly below: number } | undefined;

  constructor(why: string, remedy: string) {
    super("INVALID_ARG", `the update was refused by its gate: ${why}. ${remedy}`);
  }
}

const NO_CLASSES: ReadonlyMap<string, number> = new Map();

type NewGeneration = Generation<InstancePool>;

/** What an update is judged by. */
interface Evidence {
  readonly examples: readonly Example[];
  readonly kind: "recent" | "recorded";
  refusal(why: string): GateRefusal;
}

/**
 * Replays on a generation that does not serve yet its recording, or what its predecessor was asked. Throws if it
 * must not take over. Its own parameters decide, and it keeps the replays as its first sample.
 */
export async function putOnTrial(
  candidate: NewGeneration,
  predecessor: Generation | undefined,
  directory: string,
  parts: ModelParts,
  abort: AbortSignal,
): Promise<void> {
  const { gating } = candidate;
  const { clock, log } = parts;
  const before = predecessor?.gating?.sample;
  if (!gating) {
    if (before) log.info(`${updateOf(candidate)} is not checked, because it has no '${TOLERANCE}'`);
    return;
  }
  const { sample, meter } = gating;
  const { gate } = sample;
  const evidence =
    (await recordedEvidence(candidate, gate, directory, log, abort)) ??
    (predecessor && recentEvidence(candidate, gate, before, log));
  if (!evidence) return;

  abort.throwIfAborted();
  using _listening = onAbort(abort, (reason) => candidate.cutShort(reason));
  meter.muted = true;
  const requests = `${evidence.examples.length} ${evidence.kind} requests`;
  const trial = new Trial(candidate, sample, evidence, parts).run();
  if (!(await within(clock, gate.timeoutSecs * US_PER_SECOND, trial))) {
    const late = evidence.refusal(
      `${requests} took more than ${gate.timeoutSecs} s ('despina.gate.timeout_secs')`,
    );
    candidate.cutShort(late);
    await trial.catch(() => {});
    throw late;
  }
  meter.muted = false;
  log.info(`${updateOf(candidate)} has passed its gate on ${requests}`);
}

function recentEvidence(
  candidate: NewGeneration,
  { accept, recording }: Gate,
  before: Sample | undefined,
  log: Log,
): Evidence | undefined {
  const examples = before?.examples() ?? [];
  const isAccepted = accept !== "" && accept !== before?.gate.accept;
  if (isAccepted || examples.length === 0) {
    const why = isAccepted ? `it has a new '${ACCEPT}'` : "no request has been sampled";
    log.info(`${updateOf(candidate)} is not checked, because ${why}`);
    return undefined;
  }
  const example = recording === undefined ? "" : `, such as "${candidate.version}: NOTE"`;
  const remedy = `If the change is intended, give '${ACCEPT}' a new value${example}.`;
  return { examples, kind: "recent", refusal: (why) => new GateRefusal(why, remedy) };
}

/** Undefined if no recording speaks for this version. */
async function recordedEvidence(
  candidate: NewGeneration,
  gate: Gate,
  directory: string,
  log: Log,
  abort: AbortSignal,
): Promise<Evidence | undefined> {
  const { name, version } = candidate;
  const { recording } = gate;
  if (recording === undefined) return undefined;
  const exempt = (why: string): undefined =>
    void log.info(
      `model ${quote(name)} version ${version} is not compared with its recording, because ${why}`,
    );
  if (gate.acceptedVersions.includes(version)) return exempt(`'${ACCEPT}' names it`);
  const accept = `put "${version}" in '${ACCEPT}'`;
  const recorded = await readRecordedSample({ ...gate, recording }, name, directory, abort).catch(
    (error: unknown) => {
      abort.throwIfAborted();
      throw new GateRefusal(messageOf(error).replace(/\.$/, ""), `Mend '${RECORDING}', or ${accept}.`);
    },
  );
  if (version < recorded.version) return exempt(`that is of a later version, ${recorded.version}`);
  if (recorded.warning) log.warn(`model ${quote(name)}: ${recorded.warning}`);
  const refusal = (why: string): GateRefusal =>
    Object.assign(new GateRefusal(why, `If the change is intended, ${accept}, or replace the recording.`), {
      earlier: { from: recorded.version, below: version },
    });
  return { examples: recorded.examples, kind: "recorded", refusal };
}

function updateOf({ name, version }: NewGeneration): string {
  return `the update of model ${quote(name)} version ${version}`;
}

/** Goes past the statistics, the cache and the traces, straight to the scheduler. */
class Trial {
  readonly #candidate: NewGeneration;
  readonly #sample: Sample;
  readonly #evidence: Evidence;
  readonly #parts: ModelParts;
  readonly #outputCheck: OutputCheck;

  constructor(candidate: NewGeneration, sample: Sample, evidence: Evidence, parts: ModelParts) {
    this.#candidate = candidate;
    this.#sample = sample;
    this.#evidence = evidence;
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
  async run(): Promise<void> {
    try {
      await this.#judge();
    } finally {
      // An answer may come before its `execute` has returned and been counted.
      await Promise.all(this.#candidate.runner.dispatcher.serving.map((running) => running.idle()));
    }
  }

  /** One at a time, which no queue's bound refuses and which takes little from the generation that serves. */
  async #judge(): Promise<void> {
    const { gate } = this.#sample;
    const { examples, kind, refusal } = this.#evidence;
    const tally = new Tally(gate.toleranceOf);
    for (const { request, outputs: before, classes = NO_CLASSES } of examples) {
      const outputs = await this.#replay(this.#admit(request)).catch((error: unknown) => {
        // The model's message may quote the request.
        this.#parts.log.verbose(
          `a replay on model ${quote(this.#candidate.name)} failed: ${messageOf(error)}`,
        );
        throw refusal(
          `a ${kind} request that succeeded now fails with ${toStatus(error).code} (--log-verbose=1 logs the error)`,
        );
      });
      if (!outputs) throw refusal(`the answer to a ${kind} request has grown past 'despina.gate.max_bytes'`);
      const after = outputs.map((output) => this.#asAskedFor(output, classes.get(output.name)));
      const difference = tally.add(compareAnswers(before, after, gate.toleranceOf, [...classes.keys()]));
      if (difference?.breaks) throw refusal(`for a ${kind} request, ${difference.what}`);
      this.#sample.add({ request, outputs });
    }
    const { differing: drifted, worst, shortfall } = tally;
    if (shortfall) throw refusal(`over ${examples.length} ${kind} requests, ${shortfall}`);
    if (drifted * 100 > gate.maxDriftedPercent * examples.length) {
      throw refusal(
        `${drifted} of ${examples.length} ${kind} requests drifted past the tolerance: ${worst?.what}`,
      );
    }
  }

  /** One that can no longer be classified stays as it is, and so differs. */
  #asAskedFor(output: Tensor, classes: number | undefined): Tensor {
    if (classes === undefined || !isNumberType(output.datatype)) return output;
    const { config, labels } = this.#candidate.description;
    return finishSteps(classify(output, classes, config.maxBatchSize > 0, labels.get(output.name) ?? []));
  }

  #admit(request: InferRequest): InferRequest {
    try {
      return this.#candidate.signature.admit({ ...request, timeoutUs: 0 });
    } catch (error) {
      const { kind, refusal } = this.#evidence;
      throw refusal(`a ${kind} request no longer fits: ${messageOf(error).replace(/\.$/, "")}`);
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
      // Under no name, what a named key has asked would be left in the caches of the keys that have none.
      const keyName = this.#parts.keysHaveNames?.() ? "a gate" : undefined;
      const call = new Call(request, { respond }, { caller: undefined, trace: undefined, keyName });
      call.batchSize = signature.batchSizeOf(request);
      call.queuedUs = this.#parts.clock.nowUs();
      this.#candidate.refuseIfCutShort();
      runner.run(call);
    });
  }
}
