import type { Service } from "./api.ts";

/** Reads a model's description. In on-demand mode, that loads the model. */
export function onceLoaded<T>({ onDemand }: Service, name: string, read: () => T): T | Promise<T> {
  if (!onDemand?.mustLoad(name)) return read();
  return new Promise((resolve, reject) => {
    const use = (admission: Disposable): void => {
      using _admitted = admission;
      resolve(read());
    };
    onDemand.whenLoaded(name, use, reject);
  });
}
