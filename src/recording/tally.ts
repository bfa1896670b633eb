import type { Log } from "../base/log.ts";
import { quote } from "../base/status.ts";
import { counter } from "../metrics/families.ts";
import { Page, showLabels } from "../metrics/page.ts";

const RECORDING_FAMILY = counter(
  "despina_recording_requests_total",
  "Requests that were recorded, or why they were not",
);

/** Why a request is not in the recording. The keys are labels of a metric. */
const REASONS = {
  rate: "over --record-rate",
  size: "over their model's share of --record-max-size",
  memory: "too large, or too far ahead of the disk, to be kept in memory",
  disk: "lost to a write that failed",
  sequence: "steps of a sequence that was not taken, or was cut",
  refused: "refused for a reason that a replay would not meet, such as a full queue",
  unreadable: "not understood",
  shared_memory: "in shared memory, which a proxy cannot read",
  unpaired: "on a stream whose answers could not be told apart (give each request an id of its own)",
} as const;

export type Reason = keyof typeof REASONS;

/** Sampling is meant to leave requests out. These are losses. */
const WARNED: readonly Reason[] = ["size", "memory", "unreadable", "shared_memory", "unpaired"];
const MAX_NAMED_MODELS = 50;

/** What was recorded and what was not. */
export class Tally {
  readonly outcomes = new Map<Reason | "recorded", number>([["recorded", 0]]);
  readonly #byModel = new Map<string, number>();
  readonly #log: Log;

  constructor(log: Log) {
    this.#log = log;
  }

  recorded(model: string): void {
    this.#count("recorded");
    if (this.#byModel.has(model) || this.#byModel.size < MAX_NAMED_MODELS) {
      this.#byModel.set(model, (this.#byModel.get(model) ?? 0) + 1);
    }
  }

  leftOut(reason: Reason, detail?: string): void {
    if (this.#count(reason) > 1 || !WARNED.includes(reason)) return;
    const first = detail ? ` The first: ${detail}` : "";
    this.#log.warn(`the recording leaves out requests that are ${REASONS[reason]}.${first}`);
  }

  /** In Prometheus's text format. */
  metrics(): string {
    const page = new Page();
    for (const [outcome, count] of this.outcomes)
      page.add(RECORDING_FAMILY, showLabels([["outcome", outcome]]), count);
    return page.toString();
  }

  /** A line for each model, then one for each reason. */
  lines(): string[] {
    return [
      ...Array.from(this.#byModel, ([model, count]) => `${count} to ${quote(model)}`),
      ...[...this.outcomes].flatMap(([outcome, count]) =>
        outcome === "recorded" ? [] : [`${count} left out: ${REASONS[outcome]}`],
      ),
    ];
  }

  #count(outcome: Reason | "recorded"): number {
    const count = (this.outcomes.get(outcome) ?? 0) + 1;
    this.outcomes.set(outcome, count);
    return count;
  }
}
