import { counted } from "../base/counted.ts";

/** What is searched, for one model. */
export interface Settings {
  readonly model: string;
  /** The model's own backend, or one of `ENGINES`. */
  readonly engine: string;
  /** On each device. */
  readonly instances: number;
  /** Of each instance. 0 leaves it to the backend. */
  readonly threads: number;
  /** The rows that the batcher aims for. 1 where requests share no batch. */
  readonly batchSize: number;
  readonly delayUs: number;
  /** Null for a model that does not pad. */
  readonly paddingPercent: number | null;
}

/** One entry for each model that is tuned: the model itself, or an ensemble's heavy steps, heaviest first. */
export type Candidate = readonly Settings[];

const WORDS = {
  engine: (name: string) => name,
  instances: (count: number) => counted(count, "instance"),
  threads: (count: number) => (count === 0 ? "default threads" : `${counted(count, "thread")} each`),
  batchSize: (rows: number) => `batch ${rows}`,
  delayUs: (us: number) => (us === 0 ? "no delay" : `delay ${us} µs`),
  paddingPercent: (percent: number | null) => (percent === null ? "no padding" : `padding ${percent}%`),
};

const KNOBS = Object.keys(WORDS) as (keyof typeof WORDS)[];

/** Enough for each instance to have a full batch waiting while it runs another. */
export function fillingClients(candidate: Candidate, devices: number): number {
  return 2 * devices * Math.max(...candidate.map(({ instances, batchSize }) => instances * batchSize));
}

export function keyOf(candidate: Candidate): string {
  return JSON.stringify(candidate.map((settings) => KNOBS.map((knob) => settings[knob])));
}

/** With `present`, only what differs from that. */
export function describe(candidate: Candidate, present?: Candidate): string {
  const parts = candidate.flatMap((settings, at) => {
    const shown = KNOBS.filter((knob) => settings[knob] !== present?.[at]?.[knob]);
    const words = shown.map((knob) => WORDS[knob](settings[knob] as never)).join(", ");
    return words === "" ? [] : [candidate.length > 1 ? `${settings.model}: ${words}` : words];
  });
  return parts.join("; ") || "the present configuration";
}
