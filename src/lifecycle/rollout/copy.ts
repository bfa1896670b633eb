import { type Clock, type Timer, US_PER_SECOND } from "../../base/clock.ts";
import { type StatusError, toStatus } from "../../base/status.ts";
import type { ShadowSettings } from "../../config/rollout.ts";
import { Call, type CallObserver, type Routing } from "../../contract/call.ts";
import { bytesOf, bytesOfRequest, copiesOf } from "../../contract/copies.ts";
import { discard, type InferRequest, type InferResponse, type SequenceId } from "../../contract/inference.ts";
import type { Generation } from "../../model/generation.ts";
import type { Tensor } from "../../tensor/tensor.ts";

/** The shadow, as its copies see it. Each copy reports one outcome. */
export interface CopyHost {
  readonly generation: Generation;
  readonly settings: ShadowSettings;
  readonly clock: Clock;
  /** False if there is no room for them. */
  take(bytes: number): boolean;
  release(copy: Copy, bytes: number): void;
  skipped(outcome: "shed" | "uncompared", sequence: SequenceId | undefined): void;
  failed(copy: Copy, cause: StatusError | "timeout"): void;
  compare(copy: Copy, live: readonly Tensor[], own: readonly Tensor[]): void;
}

/**
 * One live call's copy. It owns every byte that it keeps, so it holds none of the live call's memory. It counts
 * against the shadow's bounds until the shadow has let go of it, so one that hangs gets no more.
 */
export class Copy implements CallObserver {
  readonly liveVersion: number;
  readonly requestId: string | undefined;
  readonly sequence: SequenceId | undefined;
  readonly #host: CopyHost;
  /** Until its final response. */
  #live: Call | undefined;
  /** From the live call's admission until its own final response. */
  #own: Call | undefined;
  #liveOutputs: Tensor[] = [];
  #ownOutputs: Tensor[] = [];
  #ownError: StatusError | undefined;
  #timer: Timer | undefined;
  #bytes = 0;
  #state: "new" | "sent" | "counted" = "new";
  /** Found while the live call was being submitted, which may yet be refused. */
  #early: "shed" | "uncompared" | undefined;

  constructor(host: CopyHost, live: Call, liveVersion: number, sequence: SequenceId | undefined) {
    this.#host = host;
    this.#live = live;
    this.liveVersion = liveVersion;
    this.requestId = live.timer?.requestId;
    this.sequence = sequence;
  }

  admitted(sent: InferRequest): void {
    if (!this.#take(bytesOfRequest(sent))) return;
    const context = {
      caller: undefined,
      trace: undefined,
      keyName: this.#live?.context.keyName,
      tenant: this.#live?.context.tenant,
      tokensCounted: true, // The key pays only for the live call.
      routing: routingBeside(this.#live),
      isShadow: true,
    };
    const respond = (response: InferResponse | undefined, final: boolean): void =>
      this.#ownResponded(response, final);
    this.#own = new Call({ ...sent, inputs: copiesOf(sent.inputs) }, { respond }, context);
  }

  responded(response: InferResponse | undefined, final: boolean): void {
    if (response?.error || this.#live?.cancelled) this.drop("uncompared");
    else if (response) this.#keep(response.outputs, this.#liveOutputs);
    if (!final) return;
    this.#live = undefined;
    if (this.#state === "sent") this.#advance();
  }

  /** The live call was refused. */
  withdraw(): void {
    this.#state = "counted";
    this.#release();
  }

  send(): void {
    const own = this.#own;
    this.#state = "sent";
    if (!own || this.#early) {
      this.#own = undefined;
      this.drop(this.#early ?? "shed");
      return;
    }
    try {
      this.#host.generation.submit(own);
    } catch (refusal) {
      const cause = toStatus(refusal);
      this.#own = undefined;
      if (cause.code === "UNAVAILABLE") this.drop("shed");
      else this.#end(() => this.#host.failed(this, cause));
    }
    this.#advance();
  }

  drop(outcome: "shed" | "uncompared"): void {
    if (this.#state === "new") this.#early ??= outcome;
    else this.#end(() => this.#host.skipped(outcome, this.sequence));
  }

  #ownResponded(response: InferResponse | undefined, final: boolean): void {
    this.#ownError ??= response?.error;
    if (final) this.#own = undefined;
    if (response) this.#keep(response.outputs, this.#ownOutputs);
    discard(response);
    if (final && this.#state === "counted") this.#release();
    else if (final) this.#advance();
  }

  /** The verdict waits for the live answer, since a request that fails on both is no fault of the shadow's. */
  #advance(): void {
    if (this.#state !== "sent" || this.#live) return;
    const host = this.#host;
    const error = this.#ownError;
    this.#timer?.cancel();
    if (this.#own) {
      const timeoutUs = host.settings.timeoutSecs * US_PER_SECOND;
      this.#timer = host.clock.after(timeoutUs, () => this.#end(() => host.failed(this, "timeout")));
    } else if (error?.code === "CANCELLED") {
      this.drop("shed"); // With the rest of its sequence.
    } else if (error) {
      this.#end(() => host.failed(this, error));
    } else {
      // In a later turn, so that the live answer leaves first.
      const compare = (): void => host.compare(this, this.#liveOutputs, this.#ownOutputs);
      this.#timer = host.clock.after(0, () => this.#end(compare));
    }
  }

  #end(count: () => void): void {
    if (this.#state === "counted") return;
    this.#state = "counted";
    this.#timer?.cancel();
    count();
    if (this.#own) this.#own.cancel();
    else this.#release();
  }

  #keep(outputs: readonly Tensor[], kept: Tensor[]): void {
    if (this.#state !== "counted" && this.#take(bytesOf(outputs))) kept.push(...copiesOf(outputs));
  }

  #take(bytes: number): boolean {
    const fits = this.#host.take(bytes);
    if (fits) this.#bytes += bytes;
    else this.drop("shed");
    return fits;
  }

  #release(): void {
    this.#host.release(this, this.#bytes);
    this.#bytes = 0;
    this.#own = undefined;
    this.#liveOutputs = [];
    this.#ownOutputs = [];
  }
}

/** What the shadow asks of other models goes to the same versions as for the live call, and takes no turn of its own. */
function routingBeside(live: Call | undefined): Routing {
  const routing = live?.context.routing ?? { headers: {} };
  routing.versions ??= new Map();
  return { ...routing, isForShadow: true };
}
