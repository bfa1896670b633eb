import { setMaxListeners } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { KEY_VARIABLES } from "../base/key-variables.ts";
import { Semaphore } from "../base/semaphore.ts";
import { StatusError } from "../base/status.ts";
import type { ToleranceOf } from "../compare/tolerance.ts";
import { SEQUENCE_END, SEQUENCE_START, type SequenceId } from "../contract/inference.ts";
import type { TrafficRecord } from "../recording/record.ts";
import { OverLimit } from "../remote/channel.ts";
import { type Answer, DeadlinePassed, type RemoteServer } from "../remote/remote-server.ts";
import type { RemoteCall } from "../remote/transport.ts";
import { errorIn, expectedOf, judge, rejectionIn } from "./judge.ts";
import { withParametersAsOutputs } from "./parameters.ts";
import { ModelResult } from "./results.ts";
import { type Numbered, type Run, runsOf } from "./runs.ts";
import { FreshIds, withRecordedId } from "./sequence-ids.ts";

export interface ReplayOptions {
  /** Empty is all. */
  readonly models: readonly string[];
  /** In place of the one that each request named. */
  readonly version: number | undefined;
  readonly toleranceOf: ToleranceOf;
  readonly concurrency: number;
  readonly timeoutSecs: number;
  readonly keepSequenceIds: boolean;
}

const LEAST_RETRY_MS = 1000;

/** Sends a recording's requests to a server, and compares its answers. */
export class Replay {
  readonly results = new Map<string, ModelResult>();
  /** The requests of the models that were not chosen, by model. */
  readonly leftOut = new Map<string, number>();
  /** Why it stopped before the end of the file. */
  failure: StatusError | undefined;
  readonly #server: Pick<RemoteServer, "infer" | "protocol">;
  readonly #options: ReplayOptions;
  readonly #ids = new FreshIds();
  /** Clients use ids again, so sequences that keep theirs take turns. */
  readonly #turns = new Semaphore(1);
  readonly #stopped = new AbortController();

  constructor(server: Pick<RemoteServer, "infer" | "protocol">, options: ReplayOptions) {
    this.#server = server;
    this.#options = options;
    setMaxListeners(0, this.#stopped.signal); // One for each request that waits for a quota.
  }

  /** Lets the requests under way finish, and ends their sequences. */
  stop(reason: StatusError): void {
    this.failure ??= reason;
    this.#stopped.abort();
  }

  async run(file: AsyncIterable<TrafficRecord>): Promise<void> {
    const { models, concurrency, keepSequenceIds } = this.#options;
    const runs = runsOf(file, ({ model }) => {
      if (models.length === 0 || models.includes(model)) return true;
      this.leftOut.set(model, (this.leftOut.get(model) ?? 0) + 1);
      return false;
    });
    const work = async (): Promise<void> => {
      try {
        // The first to leave the loop ends it for all, and closes the file.
        for await (const run of runs) {
          const takesTurn = keepSequenceIds && run[0]?.record.request.sequenceId !== undefined;
          await (takesTurn ? this.#turns.run(() => this.#replayRun(run)) : this.#replayRun(run));
          if (this.failure) return;
        }
      } catch (error) {
        if (!(error instanceof StatusError)) throw error;
        this.stop(error);
      }
    };
    await Promise.all(Array.from({ length: concurrency }, work));
  }

  async #replayRun(run: Run): Promise<void> {
    const { model, request } = (run[0] as Numbered).record;
    const result = this.results.get(model) ?? new ModelResult(model, this.#options.toleranceOf);
    this.results.set(model, result);
    const { sequenceId: recordedId } = request;
    const id =
      recordedId === undefined || this.#options.keepSequenceIds ? recordedId : this.#ids.like(recordedId);
    /** A step that the model took, while the server still holds the sequence. */
    let held: TrafficRecord | undefined;
    let isBroken = false;
    for (const [step, numbered] of run.entries()) {
      if (this.failure) break;
      const { record } = numbered;
      const { flags } = record.request;
      isBroken ||= record.sequence !== undefined && record.sequence.step !== step;
      if (isBroken) {
        result.skip("broken_sequence");
        continue;
      }
      const outcome = await this.#replay(numbered, id, result);
      isBroken = outcome === "skipped" || outcome === "cut";
      if (outcome === "skipped" || id === undefined) continue;
      if (flags & SEQUENCE_END) held = undefined;
      else if (flags & SEQUENCE_START || (held && outcome === "answered")) held = record;
    }
    if (!held) return;
    // Otherwise it would keep a slot until it timed out. The flag may change an answer, so no recorded step gets it.
    result.cutSequences += 1;
    await this.#send({ ...held, request: { ...held.request, flags: SEQUENCE_END } }, id, undefined);
  }

  async #replay(
    numbered: Numbered,
    id: SequenceId | undefined,
    result: ModelResult,
  ): Promise<"answered" | "failed" | "cut" | "skipped"> {
    const { record } = numbered;
    const { toleranceOf, timeoutSecs } = this.#options;
    const { responses: expected, isPartial } = expectedOf(record);
    if (isPartial && expected.length === 0) {
      result.skip(
        record.cancelled || errorIn(record.responses)?.code === "CANCELLED" ? "cancelled" : "turned_away",
      );
      return "skipped";
    }
    const answer = await this.#send(record, id, isPartial ? expected.length : undefined);
    if (!answer) {
      const mismatch = { what: `got no answer within ${timeoutSecs} s`, detail: undefined };
      result.add(numbered, { comparison: new Map(), mismatch }, undefined, false);
      return "cut";
    }
    const error = errorIn(answer.responses);
    // Only the server knows whether a stream that had one response was a decoupled model's.
    if (record.streaming && this.#server.protocol === "HTTP" && error?.message.includes("decoupled")) {
      result.skip("needs_grpc");
      return "skipped";
    }
    const refusal = rejectionIn(answer.responses);
    if (refusal) {
      result.skip("refused");
      result.refusal ??= refusal.message;
      return "skipped";
    }
    const recordedId = record.request.sequenceId;
    const replayed = withParametersAsOutputs(answer.responses, expected).map((response) =>
      id === undefined || recordedId === undefined
        ? response
        : { ...response, outputs: response.outputs.map((output) => withRecordedId(output, id, recordedId)) },
    );
    const verdict = judge(record, withParametersAsOutputs(expected, expected), replayed, toleranceOf);
    result.add(numbered, verdict, { ...answer, responses: replayed }, isPartial);
    if (isPartial) return "cut";
    return error ? "failed" : "answered";
  }

  /** Undefined if no answer came in time. */
  async #send(
    record: TrafficRecord,
    sequenceId: SequenceId | undefined,
    maxResponses: number | undefined,
  ): Promise<Answer | undefined> {
    const { model, request, streaming, askedVersion } = record;
    const { version: chosen } = this.#options;
    const asked = /^\d{1,15}$/.test(askedVersion) ? Number(askedVersion) : -1;
    // The version that it named may be the very reason for its error.
    const version = asked >= 0 && errorIn(record.responses)?.code === "NOT_FOUND" ? asked : (chosen ?? asked);
    // A client's region of shared memory is not ours to write to.
    const outputParameters = new Map(
      Array.from(request.outputParameters, ([name, parameters]) => [
        name,
        new Map([...parameters].filter(([key]) => key === "classification")),
      ]),
    );
    const call = {
      model,
      version,
      streaming,
      outputParameters,
      request: { ...request, sequenceId, timeoutUs: 0 },
    };
    try {
      const answer = await this.#withinQuota(call, maxResponses);
      const error = errorIn(answer.responses);
      if (error?.code !== "UNAUTHENTICATED") return answer;
      const remedy = `Put a key in ${KEY_VARIABLES.inference}, or give --api-key-file.`;
      throw new StatusError(error.code, `the server answers: ${error.message} ${remedy}`);
    } catch (error) {
      if (error instanceof DeadlinePassed) return undefined;
      throw error;
    }
  }

  /** Waits as the server asks, for up to the timeout in all. */
  async #withinQuota(call: RemoteCall, maxResponses: number | undefined): Promise<Answer> {
    const { timeoutSecs } = this.#options;
    for (let leftMs = timeoutSecs * 1000; ; ) {
      const answer = await this.#server.infer(call, { timeoutSecs, maxResponses });
      const error = answer.responses[0]?.error;
      if (!(error instanceof OverLimit)) return answer;
      const waitMs = Math.max(error.retryAfterMs ?? Number.POSITIVE_INFINITY, LEAST_RETRY_MS);
      leftMs -= waitMs;
      if (leftMs < 0) {
        const remedy =
          error.retryAfterMs === undefined
            ? "Replay on a server that takes requests of this size."
            : "Replay with a key that has no quota, or raise --timeout-secs.";
        throw new StatusError(error.code, `the server answers: ${error.message} ${remedy}`);
      }
      await sleep(waitMs, undefined, { signal: this.#stopped.signal }).catch(() =>
        Promise.reject(this.failure),
      );
    }
  }
}
