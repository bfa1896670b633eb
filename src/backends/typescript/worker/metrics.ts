import { show } from "../../../api/elements.ts";
import type { Labels, Metrics } from "../../../api/model.ts";
import { MAX_SERIES, type MetricKind } from "../../../metrics/custom.ts";
import type { ServerApi } from "../../../worker/child/server-api.ts";
import type { ServiceMessage } from "../../../worker/messages.ts";

type Update = (op: "increment" | "set" | "observe", value: number, labels: Labels | undefined) => void;

/** A model's custom metrics. An update does not wait for the server, so its misuse is found here. */
export class ModelMetrics {
  readonly #server: ServerApi;
  readonly #families = new Map<string, Update>();
  /** Until the model has been initialized, a refusal fails the load. After that the server logs it. */
  #opening: Promise<unknown>[] | undefined = [];
  #lastHandle = 0;

  constructor(server: ServerApi) {
    this.#server = server;
  }

  readonly api: Metrics = {
    counter: (name, description) => {
      const update = this.#family("counter", name, description, null);
      return { increment: (amount = 1, labels = undefined) => update("increment", amount, labels) };
    },
    gauge: (name, description) => {
      const update = this.#family("gauge", name, description, null);
      return {
        increment: (amount = 1, labels = undefined) => update("increment", amount, labels),
        set: (value, labels) => update("set", value, labels),
      };
    },
    histogram: (name, description, buckets) => {
      const rises = (edge: number, at: number): boolean => edge > (buckets[at - 1] ?? -Infinity);
      if (!Array.isArray(buckets) || buckets.length === 0 || !buckets.every(rises)) {
        throw new TypeError(`the buckets of histogram '${name}' must be numbers, each greater than the last`);
      }
      const update = this.#family("histogram", name, description, buckets.map(String));
      return { observe: (value, labels) => update("observe", value, labels) };
    },
  };

  /** Throws what the server has refused so far. */
  async settle(): Promise<void> {
    const opening = this.#opening ?? [];
    this.#opening = undefined;
    await Promise.all(opening);
  }

  #family(kind: MetricKind, name: string, description: string, buckets: string[] | null): Update {
    const key = JSON.stringify([kind, name, buckets]);
    const known = this.#families.get(key);
    if (known) return known;
    const family = this.#nextHandle(name);
    this.#open({
      op: "openFamily",
      handle: family,
      name: String(name),
      description: description ?? "",
      kind,
    });

    const handles = new Map<string, number>();
    const update: Update = (op, value, labels) => {
      if (typeof value !== "number" || Number.isNaN(value) || (kind === "counter" && value < 0)) {
        throw new RangeError(`${kind} '${name}' cannot take ${show(value)}`);
      }
      const pairs = Object.entries(labels ?? {}).map(([label, text]) => [label, String(text)]);
      const series = JSON.stringify(pairs.sort());
      let handle = handles.get(series);
      if (handle === undefined) {
        handle = this.#nextHandle(name);
        handles.set(series, handle);
        this.#open({ op: "openMetric", handle, family, labels: Object.fromEntries(pairs), buckets });
      }
      this.#server.notify({ op, handle, value: String(value) });
    };
    this.#families.set(key, update);
    return update;
  }

  #nextHandle(name: string): number {
    if (this.#lastHandle < MAX_SERIES) return ++this.#lastHandle;
    throw new RangeError(
      `another metric of '${name}' would give this instance more than ${MAX_SERIES} series. ` +
        "Keep values without a bound, such as ids, out of labels.",
    );
  }

  #open(message: ServiceMessage): void {
    if (!this.#opening) {
      this.#server.notify(message);
      return;
    }
    const opened = this.#server.invoke(message);
    opened.catch(() => {}); // `settle` reports it.
    this.#opening.push(opened);
  }
}
