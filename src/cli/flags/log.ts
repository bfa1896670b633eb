import { LOG_FORMATS, type LogOptions } from "../../base/server-log.ts";
import { defaultOptions } from "../../server/options.ts";
import { works } from "../flag.ts";
import type { Given } from "../given.ts";
import { bool, choice, optionalText, raisedTo, type ValueType } from "../values.ts";

const DEFAULTS = defaultOptions().log;

const verboseLevel: ValueType<number> = {
  placeholder: "N",
  bare: 1,
  parse: (text) => (/^\s*[a-z]/i.test(text) ? Number(bool.parse(text)) : raisedTo(0).parse(text)),
};

export const LOG_FLAGS = {
  verboseLevel: works(
    "log-verbose",
    verboseLevel,
    DEFAULTS.verboseLevel,
    "1 or more, or true, logs details.",
  ),
  info: works("log-info", bool, DEFAULTS.info, "Log information."),
  warning: works("log-warning", bool, DEFAULTS.warning, "Log warnings."),
  error: works("log-error", bool, DEFAULTS.error, "Log errors."),
  format: works(
    "log-format",
    choice(...LOG_FORMATS),
    DEFAULTS.format,
    "Triton's two layouts, or an object a line.",
  ),
  access: works("log-access", bool, false, "Log each request when it ends.", { ours: true }),
  file: works("log-file", optionalText("FILE"), undefined, "Log to a file instead of the console."),
};

export function logOptions(given: Given): LogOptions {
  return {
    file: given.get(LOG_FLAGS.file) ?? DEFAULTS.file,
    info: given.get(LOG_FLAGS.info),
    warning: given.get(LOG_FLAGS.warning),
    error: given.get(LOG_FLAGS.error),
    verboseLevel: given.get(LOG_FLAGS.verboseLevel),
    format: given.get(LOG_FLAGS.format),
    ...(given.get(LOG_FLAGS.access) && { access: true }),
  };
}
