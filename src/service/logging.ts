import { LOG_FORMATS, type LogChanges, type ServerLog } from "../base/server-log.ts";
import { invalid, quote, StatusError } from "../base/status.ts";
import type { LogSettings, LogSettingsService } from "./api.ts";

/** gRPC carries the level as a uint32. */
const MAX_VERBOSE_LEVEL = 2 ** 32 - 1;

export function logSettingsService(log: ServerLog): LogSettingsService {
  const get = (): LogSettings => ({
    log_file: log.settings.file,
    log_info: log.settings.info,
    log_warning: log.settings.warning,
    log_error: log.settings.error,
    log_verbose_level: log.settings.verboseLevel,
    log_format: log.settings.format,
  });
  return {
    get,
    update(changes): LogSettings {
      const current = get();
      // What is so already is no change, so that a client can send back all that it got.
      const checked = Object.entries(changes)
        .filter(([name, value]) => value !== null && value !== undefined && value !== current[name])
        .map(([name, value]) => parseChange(name, value, current));
      for (const change of checked) log.update(change);
      return get();
    },
  };
}

function parseChange(name: string, value: unknown, current: LogSettings): LogChanges {
  switch (name) {
    case "log_file":
      throw new StatusError(
        "UNSUPPORTED",
        "log file location can not be updated through network protocol. Start the server with --log-file.",
      );
    case "log_info":
      return { info: parseSwitch(name, value) };
    case "log_warning":
      return { warning: parseSwitch(name, value) };
    case "log_error":
      return { error: parseSwitch(name, value) };
    case "log_verbose_level": {
      const level = typeof value === "number" || typeof value === "bigint" ? Number(value) : Number.NaN;
      if (Number.isInteger(level) && level >= 0 && level <= MAX_VERBOSE_LEVEL) return { verboseLevel: level };
      throw invalid(`'${name}' must be a whole number from 0 to ${MAX_VERBOSE_LEVEL}`);
    }
    case "log_format": {
      const format = LOG_FORMATS.find((known) => known === value);
      if (format) return { format };
      throw invalid(`'${name}' must be ${LOG_FORMATS.map(quote).join(" or ")}`);
    }
    default:
      throw invalid(`there is no log setting ${quote(name)}. There are ${Object.keys(current).join(", ")}.`);
  }
}

function parseSwitch(name: string, value: unknown): boolean {
  if (typeof value !== "boolean") throw invalid(`'${name}' must be true or false`);
  return value;
}
