import { invalid, quote } from "../base/status.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { keyPath } from "./paths.ts";
import type { Problem } from "./problems.ts";

export function stringParameter(config: ModelConfig, key: string): string | undefined {
  return Object.hasOwn(config.parameters, key) ? config.parameters[key]?.stringValue : undefined;
}

export function integerParameter(config: ModelConfig, key: string): number | undefined {
  const text = stringParameter(config, key);
  if (text === undefined) return undefined;
  if (/^[+-]?\d+$/.test(text.trim()) && Number.isSafeInteger(Number(text))) return Number(text);
  throw badValue(config, key, text, 'a whole number, such as "4"');
}

export function booleanParameter(config: ModelConfig, key: string): boolean | undefined {
  const text = stringParameter(config, key);
  if (text === undefined) return undefined;
  if (/^(true|yes|on|1)$/i.test(text.trim())) return true;
  if (/^(false|no|off|0)$/i.test(text.trim())) return false;
  throw badValue(config, key, text, '"true" or "false"');
}

/** Notes what is wrong with a parameter. */
export type Complain = (key: string, message: string) => void;

export function complainTo(problems: Problem[]): Complain {
  return (key, message) => problems.push({ path: keyPath("parameters", key), message });
}

/** A whole number's default and its range. */
export type Limit = readonly [otherwise: number, least: number, most: number];

export function limitParameter(config: ModelConfig, key: string, limit: Limit, complain: Complain): number {
  const [otherwise, least, most] = limit;
  const text = stringParameter(config, key)?.trim() ?? `${otherwise}`;
  if (!/^\d+$/.test(text) || Number(text) < least || Number(text) > most)
    complain(key, `must be a whole number from ${least} to ${most}, not ${quote(text)}`);
  return Number(text);
}

/** By output, what `read` makes of each parameter whose key is `prefix` and an output's name. */
export function parametersByOutput<T>(
  config: ModelConfig,
  prefix: string,
  read: (key: string) => T,
  complain: Complain,
): Map<string, T> {
  const outputs = config.output.map((output) => output.name);
  const byOutput = new Map<string, T>();
  for (const key of Object.keys(config.parameters).filter((each) => each.startsWith(prefix))) {
    const name = key.slice(prefix.length);
    // With none, they are still to come from the model.
    if (outputs.length > 0 && !outputs.includes(name))
      complain(key, `the model has no output ${quote(name)}. It has ${outputs.map(quote).join(", ")}.`);
    byOutput.set(name, read(key));
  }
  return byOutput;
}

function badValue(config: ModelConfig, key: string, text: string, expected: string): Error {
  return invalid(
    `parameter ${quote(key)} of model ${quote(config.name)} is ${quote(text)}, but must be ${expected}`,
  );
}
