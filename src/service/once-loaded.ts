import type { Service } from "./api.ts";

/** Reads a model's description. In on-demand mode, that loads the model. */
export function onceLoaded<T>({ onDemand }: Service, name: string, read: () => T): T | Promise<T> {
  if (!onDemand?.mustLoad(name)) return read();
  return new Promise((resolve, reject) => onDemand.whenLoaded(name, () => resolve(read()), reject));
}
