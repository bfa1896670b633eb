import { useLayoutEffect, useReducer, useRef } from "preact/hooks";
import { type Draft, Mistake, type Reading } from "./draft.ts";
import { keep, kept } from "./kept.ts";

export interface FieldSpec<T = unknown> {
  /** What it is kept under, among the model's fields. */
  readonly id: string;
  readonly label: string;
  /** Goes beside the label. */
  readonly type?: string;
  readonly hint?: string;
  readonly first: Draft;
  readonly isLine?: boolean;
  readonly isProse?: boolean;
  readonly takesShape?: boolean;
  /** With a picture or a recording, it takes nothing else. */
  readonly takesFile?: "data" | "image" | "audio";
  /** Finds the server's refusals that are about this field. */
  isBlamed?(message: string): boolean;
  /** Throws a Mistake. */
  read(draft: Draft, signal: AbortSignal): Reading<T> | Promise<Reading<T>>;
}

export interface Field {
  readonly spec: FieldSpec;
  readonly draft: Draft;
  /** Undefined while it is being read. */
  readonly reading: Reading<unknown> | Mistake | undefined;
  /** Undefined brings back the first draft. */
  change(draft: Draft | undefined): void;
}

interface Job {
  readonly draft: Draft;
  readonly ended: AbortController;
  reading?: Field["reading"];
}

const LOST: Draft = { text: "", file: { name: "The long text" } };

/** Reads each draft once, beside the drawing of the page. `specs` must keep its identity between draws. */
export function useFields(model: string, specs: readonly FieldSpec[]): Field[] {
  const [, redraw] = useReducer((count: number, _: null) => count + 1, 0);
  const jobs = useRef(new Map<FieldSpec, Job>()).current;
  useLayoutEffect(
    () => () => {
      for (const spec of specs) {
        jobs.get(spec)?.ended.abort();
        jobs.delete(spec);
      }
    },
    [specs],
  );

  async function run(spec: FieldSpec, job: Job): Promise<void> {
    try {
      job.reading = await spec.read(job.draft, job.ended.signal);
    } catch (thrown) {
      job.reading = thrown instanceof Mistake ? thrown : new Mistake(`This cannot be read: ${thrown}`);
    }
    if (!job.ended.signal.aborted) redraw(null);
  }

  return specs.map((spec) => {
    const draft = kept<Draft>(model, spec.id) ?? spec.first;
    let job = jobs.get(spec);
    if (job?.draft !== draft) {
      job?.ended.abort();
      job = { draft, ended: new AbortController() };
      jobs.set(spec, job);
      void run(spec, job);
    }
    function change(next: Draft | undefined): void {
      keep(model, spec.id, next, LOST);
      redraw(null);
    }
    return { spec, draft, reading: job.reading, change };
  });
}

/** The same list for as long as the readings are the same, or undefined unless every field has a value. */
export function useValues(fields: readonly Field[]): readonly unknown[] | undefined {
  const last = useRef<{ readings: readonly Reading<unknown>[]; values: unknown[] } | undefined>(undefined);
  const readings = fields.map(({ reading }) => reading);
  if (!readings.every((each): each is Reading<unknown> => each !== undefined && !(each instanceof Mistake))) {
    return undefined;
  }
  if (!last.current || readings.some((each, at) => each !== last.current?.readings[at])) {
    last.current = { readings, values: readings.map(({ value }) => value) };
  }
  return last.current.values;
}
