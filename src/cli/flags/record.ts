import { LEAST_FILE_BYTES } from "../../recording/new-file.ts";
import type { RecordOptions } from "../../recording/options.ts";
import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { bytes, decimal, nonEmpty, optionalText } from "../values.ts";

const OURS = { ours: true } as const;

/** `despina record` has them too. */
export const SAMPLING_FLAGS = {
  rate: works(
    "record-rate",
    decimal(0.001),
    10,
    "Record at most so many requests a second of each model.",
    OURS,
  ),
  maxBytes: works(
    "record-max-size",
    bytes(LEAST_FILE_BYTES),
    2 ** 30,
    "The most that the recording takes, with earlier ones of its name.",
    OURS,
  ),
  model: works("record-model", nonEmpty("NAME"), undefined, "Record only this model.", {
    ...OURS,
    repeatable: true,
  }),
};

export const RECORD_FLAGS = {
  file: works(
    "record-traffic",
    optionalText("FILE"),
    undefined,
    "Record a sample of the requests, with their answers, to a new file.",
    OURS,
  ),
  ...SAMPLING_FLAGS,
};

export function samplingOptions(given: Given, file: string): RecordOptions {
  return {
    file,
    rate: given.get(SAMPLING_FLAGS.rate),
    maxBytes: given.get(SAMPLING_FLAGS.maxBytes),
    models: given.all(SAMPLING_FLAGS.model).flatMap((names) => names.split(",").map((name) => name.trim())),
  };
}

export function recordOptions(given: Given): RecordOptions | undefined {
  const file = given.get(RECORD_FLAGS.file);
  if (file !== undefined) return samplingOptions(given, file);
  given.noteUnused(Object.values(SAMPLING_FLAGS), "without --record-traffic=FILE");
  return undefined;
}
