import { invalid, quote } from "../base/status.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";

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

function badValue(config: ModelConfig, key: string, text: string, expected: string): Error {
  return invalid(
    `parameter ${quote(key)} of model ${quote(config.name)} is ${quote(text)}, but must be ${expected}`,
  );
}
