import { type Clock, US_PER_SECOND } from "../base/clock.ts";
import { detached } from "./call-times.ts";
import type { Outcome, SlowRequest } from "./documents.ts";
import type { RequestTiming } from "./request-timing.ts";

/** Each period has its own slowest, so that one bad minute does not hide all that follow. */
export const PERIOD_US = 300 * US_PER_SECOND;
export const KEPT_PER_PERIOD = 10;
export const KEPT_FOR_US = 3 * PERIOD_US;
export const MAX_MODELS = 1024;

/** `whole` is false if the answer was cut off, or never began. */
export function outcomeOf(hasFailed: boolean, whole: boolean): Outcome {
  if (hasFailed) return "failed";
  return whole ? "succeeded" : "cancelled";
}

interface Kept {
  readonly endUs: number;
  readonly durationUs: number;
  readonly request: SlowRequest;
}

/** One model's. */
interface Ranking {
  /** What a request must exceed to be kept in this period. */
  thresholdUs: number;
  readonly untilUs: number;
  /** Slowest first. */
  readonly current: Kept[];
  readonly earlier: readonly Kept[];
}

/** The slowest recent requests of each model. It keeps texts and numbers only, so it outlasts any unload. */
export class SlowRequests {
  readonly #clock: Clock;
  /** Oldest period first. Requests that reached no model share "", since a client can make up any name. */
  readonly #rankings = new Map<string, Ranking>();

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  /** Takes an inference request that has ended. */
  offer(
    timing: RequestTiming,
    endUs: number,
    protocol: SlowRequest["protocol"],
    outcome: Outcome,
    status?: number,
  ): void {
    const { calls } = timing;
    const name = calls.version < 0 ? "" : calls.model;
    const known = this.#rankings.get(name);
    const ranking = known && endUs < known.untilUs ? known : this.#beginPeriod(name, endUs);
    const durationUs = endUs - timing.arrivedUs;
    if (durationUs <= ranking.thresholdUs) return;

    const request: SlowRequest = {
      request_id: timing.requestId,
      stream_id: timing.streamId,
      id: detached(timing.bodyId) || undefined,
      time: new Date().toISOString(),
      protocol,
      model: name || detached(calls.model) || undefined,
      key_name: timing.keyName,
      outcome,
      status,
      ...timing.breakdown(endUs),
    };
    const { current } = ranking;
    const at = current.findIndex((each) => each.durationUs < durationUs);
    current.splice(at < 0 ? current.length : at, 0, { endUs, durationUs, request });
    if (current.length > KEPT_PER_PERIOD) current.pop();
    ranking.thresholdUs = current[KEPT_PER_PERIOD - 1]?.durationUs ?? -1;
  }

  /** Slowest first. Of every model if the name is "". */
  list(model = ""): SlowRequest[] {
    const sinceUs = this.#clock.nowUs() - KEPT_FOR_US;
    return [...this.#rankings.values()]
      .flatMap(({ current, earlier }) => [...current, ...earlier])
      .filter(({ endUs, request }) => endUs > sinceUs && (model === "" || request.model === model))
      .sort((a, b) => b.durationUs - a.durationUs)
      .map(({ request }) => request);
  }

  /** By a request's id, its stream's, or the `id` in its body. Clients may use one many times. */
  find(id: string): SlowRequest[] {
    return this.list().filter((each) => each.request_id === id || each.stream_id === id || each.id === id);
  }

  #beginPeriod(name: string, nowUs: number): Ranking {
    const rankings = this.#rankings;
    const sinceUs = nowUs - KEPT_FOR_US;
    const { current = [], earlier = [] } = rankings.get(name) ?? {};
    rankings.delete(name);
    for (const [other, { untilUs }] of rankings) {
      if (untilUs > sinceUs && rankings.size < MAX_MODELS) break;
      rankings.delete(other);
    }
    const recent = [...current, ...earlier].filter(({ endUs }) => endUs > sinceUs);
    const ranking = { thresholdUs: -1, untilUs: nowUs + PERIOD_US, current: [], earlier: recent };
    rankings.set(name, ranking);
    return ranking;
  }
}
