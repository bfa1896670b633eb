import { invalid, quote } from "../base/status.ts";
import type { LoadOverrides } from "../contract/models.ts";
import type { ControlParameters } from "./api.ts";

const FILE_PREFIX = "file:";

export function overridesOf(parameters: ControlParameters): LoadOverrides {
  let config: string | undefined;
  const files = new Map<string, Uint8Array>();
  for (const [name, value] of parameters) {
    if (name === "config") {
      if (typeof value !== "string") throw wrongType(name, "the configuration as a string of JSON");
      config = value || undefined;
    } else if (name.startsWith(FILE_PREFIX)) {
      if (!(value instanceof Uint8Array)) throw wrongType(name, "the file's bytes");
      files.set(name.slice(FILE_PREFIX.length), value);
    } else {
      throw invalid(`Unrecognized load parameter ${quote(name)}. A load takes 'config' and 'file:<path>'.`);
    }
  }
  return { config, files: files.size > 0 ? files : undefined };
}

export function unloadsDependents(parameters: ControlParameters): boolean {
  const value = parameters.get("unload_dependents") ?? false;
  if (typeof value !== "boolean") throw wrongType("unload_dependents", "true or false");
  return value;
}

function wrongType(name: string, expected: string): Error {
  return invalid(`invalid value type for parameter ${quote(name)}: it must be ${expected}`);
}
