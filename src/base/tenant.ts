/** A request holds this much of its key's quota of tokens while it runs. It is also the guess where nothing counts. */
export const HELD_TOKENS = 1000;

export type TokenKind = "input" | "output" | "estimated";

/** Whom a call works for, on a server whose keys have names. */
export interface Tenant {
  /** Undefined for the keys that have none. */
  readonly name: string | undefined;
  /** The id that models get for a sequence that a model has named. Its own results map to themselves. */
  sequenceId(id: bigint | string): bigint | string;
  spendTokens(kind: TokenKind, count: number): void;
}
