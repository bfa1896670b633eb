import { invalid, quote, StatusError } from "../base/status.ts";
import { RECORDING_LEVELS, type TraceLevel, type TraceOptions } from "./options.ts";

/** `trace_level` is a list; every other value is one string. */
export type TraceSettings = Readonly<Record<string, string | readonly string[]>>;

/** A model of "" means the global settings. */
export interface TraceSettingsService {
  get(model: string): TraceSettings;
  /** Null clears a setting. A list of one stands for its string. The values are checked here. */
  update(model: string, changes: Readonly<Record<string, unknown>>): TraceSettings;
}

/** The settings that a client has chosen. The rest are inherited. */
export type Overrides = {
  -readonly [Name in Exclude<keyof TraceOptions, "file" | "openTelemetry">]?: TraceOptions[Name];
};

const NUMBERS = {
  trace_rate: { option: "rate", least: 0, most: 2 ** 32 - 1 },
  trace_count: { option: "count", least: -1, most: 2 ** 31 - 1 },
  log_frequency: { option: "logFrequency", least: 0, most: 2 ** 32 - 1 },
} as const;

export function isOn(options: TraceOptions): boolean {
  return options.levels.some((level) => level !== "OFF");
}

/** Why settings that ask for traces would give none. */
export function obstacle(options: TraceOptions): string | undefined {
  if (options.openTelemetry && options.levels.includes("TENSORS"))
    return "tensors go only to files, not to OpenTelemetry. Use the level TIMESTAMPS.";
  if (!isOn(options) || options.openTelemetry) return undefined;
  if (options.file !== "") return undefined;
  return "trace file name is not given. Start the server with --trace-config triton,file=PATH.";
}

export function showSettings(options: TraceOptions): TraceSettings {
  return {
    trace_level: isOn(options) ? [...options.levels] : ["OFF"],
    trace_rate: String(options.rate),
    trace_count: String(options.count),
    ...(!options.openTelemetry && { log_frequency: String(options.logFrequency), trace_file: options.file }),
    trace_mode: options.openTelemetry ? "opentelemetry" : "triton",
  };
}

/** Checks a client's changes. `current` is what the client would get now. */
export function applyChanges(
  overrides: Overrides,
  changes: Readonly<Record<string, unknown>>,
  current: TraceSettings,
): Overrides {
  const next = { ...overrides };
  for (const [name, given] of Object.entries(changes)) {
    const values: readonly unknown[] = Array.isArray(given) ? given : given == null ? [] : [given];
    if (name === "trace_level") {
      if (values.length === 0) delete next.levels;
      else next.levels = parseLevels(values);
    } else if (isNumberSetting(name)) {
      if (values.length === 0) delete next[NUMBERS[name].option];
      else next[NUMBERS[name].option] = parseNumber(name, values);
    } else if (!Object.hasOwn(current, name)) {
      throw invalid(
        `there is no trace setting ${quote(name)}. There are ${Object.keys(current).join(", ")}.`,
      );
    } else if (values.some((value) => value !== current[name])) {
      const what = name === "trace_file" ? "trace file location" : "trace mode";
      throw new StatusError(
        "UNSUPPORTED",
        `${what} can not be updated through network protocol. Start the server with --trace-config.`,
      );
    }
  }
  return next;
}

function isNumberSetting(name: string): name is keyof typeof NUMBERS {
  return Object.hasOwn(NUMBERS, name);
}

function parseLevels(values: readonly unknown[]): TraceLevel[] {
  if (values.includes("OFF")) {
    if (values.length > 1) throw invalid("Expect only one trace level 'OFF' is specified");
    return ["OFF"];
  }
  if (values.every((value) => RECORDING_LEVELS.some((level) => level === value)))
    return RECORDING_LEVELS.filter((level) => values.includes(level));
  throw invalid("Unable to parse 'trace_level'. The levels are OFF, TIMESTAMPS and TENSORS.");
}

function parseNumber(name: keyof typeof NUMBERS, values: readonly unknown[]): number {
  const { least, most } = NUMBERS[name];
  const [value] = values;
  const text = ["string", "number", "bigint"].includes(typeof value) ? String(value).trim() : "";
  const number = Number(text);
  if (values.length === 1 && /^-?\d+$/.test(text) && number >= least && number <= most) return number;
  throw invalid(
    `Unable to parse '${name}', got: ${quote(text)}. Give one whole number from ${least} to ${most}.`,
  );
}
