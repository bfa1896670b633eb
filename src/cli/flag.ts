import type { ValueType } from "./values.ts";

/** A row of the table that the parser, the help and docs/reference/flags.md are made from. */
export interface Flag<T = unknown> extends Traits<T> {
  readonly name: string;
  readonly type: ValueType<T>;
  readonly status: "works" | "ignored" | "refused";
  /** What it does; if it does not work, why, and what to do instead. */
  readonly summary: string;
  readonly default?: T;
}

export interface Traits<T> {
  /** Each use counts. Otherwise the last one wins. */
  readonly repeatable?: true;
  /** Triton does not have it. */
  readonly ours?: true;
  /** The summary applies to these values only; the others ask for what Despina does anyway. */
  onlyWhen?(value: T): boolean;
  /** Why a flag that works cannot have this value, and what to do instead. */
  refusal?(value: T): string | undefined;
  /**
   * Makes the value a `[SCOPE,]KEY=VALUE` for the first of these rows whose name fits `[SCOPE,]KEY`.
   * In a name, `*` fits any scope, any key, or (alone) anything.
   */
  readonly settings?: readonly Flag[];
}

export interface Topic {
  readonly title: string;
  readonly flags: readonly Flag[];
}

export function works<T, Default extends T | undefined>(
  name: string,
  type: ValueType<T>,
  fallback: Default,
  summary: string,
  traits: Traits<T> = {},
): Flag<T> & { readonly default: Default } {
  return { name, type, status: "works", summary, ...traits, default: fallback as T & Default };
}

/** Its value is checked, and one line in the log says that it has no effect. */
export function ignored<T>(name: string, type: ValueType<T>, why: string, traits: Traits<T> = {}): Flag<T> {
  return { name, type, status: "ignored", summary: why, ...traits };
}

/** It stops the start. */
export function refused<T>(name: string, type: ValueType<T>, why: string, traits: Traits<T> = {}): Flag<T> {
  return { name, type, status: "refused", summary: why, ...traits };
}

export function topic(title: string, flags: Readonly<Record<string, Flag>>): Topic {
  return { title, flags: Object.values(flags) };
}

export interface Row {
  /** As it is typed, with a placeholder for the value. */
  readonly usage: string;
  readonly flag: Flag;
}

/** A topic's flags, each followed by its settings. */
export function rowsOf({ flags }: Topic): Row[] {
  return flags.flatMap((flag) => [
    { usage: usageOf(`--${flag.name}`, flag), flag },
    ...(flag.settings ?? []).map((row) => ({ usage: usageOf(`--${flag.name}=${row.name}`, row), flag: row })),
  ]);
}

export function usageOf(label: string, { type }: Flag): string {
  return type.placeholder === "" ? label : `${label}=${type.placeholder}`;
}

/** The summary, with what the traits add to it. */
export function describe(flag: Flag): string {
  const showsDefault = flag.default !== undefined && flag.type.placeholder !== "";
  return [flag.summary, flag.repeatable && "Repeatable.", showsDefault && `Default: ${flag.default}.`]
    .filter(Boolean)
    .join(" ");
}
