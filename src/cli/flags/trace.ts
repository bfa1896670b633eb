import {
  DEFAULT_TRACE_OPTIONS as DEFAULTS,
  RECORDING_LEVELS,
  type TraceOptions,
} from "../../tracing/options.ts";
import { type Flag, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { withSettings } from "../settings.ts";
import { choice, integer, optionalText, spellings } from "../values.ts";
import { OPENTELEMETRY_SETTINGS, openTelemetryOptions } from "./opentelemetry.ts";

const level = spellings("OFF|TIMESTAMPS|TENSORS", {
  OFF: "OFF",
  TIMESTAMPS: "TIMESTAMPS",
  TENSORS: "TENSORS",
  false: "OFF",
  true: "TIMESTAMPS",
  on: "TIMESTAMPS",
  min: "TIMESTAMPS",
  max: "TIMESTAMPS",
});

const SETTINGS = {
  level: works(
    "level",
    level,
    undefined,
    "What to trace; OFF unless set, and OFF wins. The other two combine.",
    { repeatable: true },
  ),
  rate: works("rate", integer(0), DEFAULTS.rate, "Trace one request in this many."),
  count: works("count", integer(-1), DEFAULTS.count, "Stop after this many traces; -1 is never."),
  mode: works("mode", choice("triton", "opentelemetry"), "triton", "Write traces to a file, or export them."),
  file: works("triton,file", optionalText("FILE"), undefined, "Where traces go."),
  logFrequency: works(
    "triton,log-frequency",
    integer(0),
    DEFAULTS.logFrequency,
    "Write each N traces to FILE.0, FILE.1 and so on; 0 writes them all to FILE.",
  ),
  ...OPENTELEMETRY_SETTINGS,
};

function olderForm<T>(name: string, setting: Flag<T>): Flag<T> & { default: undefined } {
  return { ...setting, name, summary: `Older form of --trace-config=${setting.name}.`, default: undefined };
}

export const TRACE_FLAGS = {
  config: withSettings("trace-config", "[MODE,]KEY=VALUE", "A setting of tracing.", Object.values(SETTINGS)),
  level: olderForm("trace-level", SETTINGS.level),
  rate: olderForm("trace-rate", SETTINGS.rate),
  count: olderForm("trace-count", SETTINGS.count),
  file: olderForm("trace-file", SETTINGS.file),
  logFrequency: olderForm("trace-log-frequency", SETTINGS.logFrequency),
};

export function traceOptions(given: Given): TraceOptions {
  const levels = given.all(SETTINGS.level, TRACE_FLAGS.level);
  const tracing = levels.length > 0 && !levels.includes("OFF");
  const file = newerOf(given, SETTINGS.file, TRACE_FLAGS.file) ?? DEFAULTS.file;
  const exports = given.get(SETTINGS.mode) === "opentelemetry";
  const asked = tracing ? RECORDING_LEVELS.filter((each) => levels.some((one) => one === each)) : [];
  const recorded = asked.filter((each) => !exports || each !== "TENSORS");
  if (exports) {
    if (asked.includes("TENSORS")) given.note("The level TENSORS has no effect with OpenTelemetry.");
    const forFiles = [SETTINGS.file, SETTINGS.logFrequency, TRACE_FLAGS.file, TRACE_FLAGS.logFrequency];
    given.noteUnused(forFiles, "with --trace-config=mode=opentelemetry");
    if (levels.length === 0) given.note("Nothing is traced without --trace-config=level=TIMESTAMPS.");
  } else {
    given.noteUnused(Object.values(OPENTELEMETRY_SETTINGS), "without --trace-config=mode=opentelemetry");
    if (tracing && !file) given.note("Nothing is traced without --trace-config=triton,file=FILE.");
  }
  return {
    levels: recorded.length > 0 ? recorded : DEFAULTS.levels,
    rate: newerOf(given, SETTINGS.rate, TRACE_FLAGS.rate) ?? DEFAULTS.rate,
    count: newerOf(given, SETTINGS.count, TRACE_FLAGS.count) ?? DEFAULTS.count,
    file,
    logFrequency: newerOf(given, SETTINGS.logFrequency, TRACE_FLAGS.logFrequency) ?? DEFAULTS.logFrequency,
    ...(exports && { openTelemetry: openTelemetryOptions(given) }),
  };
}

/** A setting wins over its older flag, in whichever order they come. */
function newerOf<T>(given: Given, setting: Flag<T>, older: Flag<T>): T | undefined {
  if (!given.has(setting)) return given.all(older).at(-1);
  given.noteUnused([older], `beside --trace-config=${setting.name}`);
  return given.all(setting).at(-1);
}
