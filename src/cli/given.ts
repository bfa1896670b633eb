import type { Flag } from "./flag.ts";
import type { Setting } from "./settings.ts";
import { UsageError } from "./usage-error.ts";

/** One use of a flag, or of a setting inside one. */
export interface FlagUse<T = unknown> {
  readonly flag: Flag<T>;
  readonly value: T;
  /** `--flag` or `--flag=SCOPE,KEY`; never the value, which may be a secret. */
  readonly label: string;
  readonly setting?: Setting;
  /** Goes after the flag's summary in the log. */
  readonly hint?: string;
}

/** What a command line said, and what the user should be told about it. */
export class Given {
  /** The arguments that are neither flags nor their values. */
  readonly operands: readonly string[];
  readonly #uses: readonly FlagUse[];
  readonly #notices = new Set<string>();

  constructor(uses: readonly FlagUse[], operands: readonly string[]) {
    this.operands = operands;
    this.#uses = uses.filter(
      (use, at) => use.flag.repeatable || !uses.slice(at + 1).some(({ label }) => label === use.label),
    );
  }

  get notices(): string[] {
    return [...this.#notices];
  }

  /** The uses that count, in the order given. */
  uses<T>(...flags: Flag<T>[]): FlagUse<T>[] {
    return this.#uses.filter((use): use is FlagUse<T> => flags.some((flag) => flag === use.flag));
  }

  all<T>(...flags: Flag<T>[]): T[] {
    return this.uses(...flags).map(({ value }) => value);
  }

  has(flag: Flag): boolean {
    return this.uses(flag).length > 0;
  }

  get<T, Default>(flag: Flag<T> & { readonly default: Default }): T | Default {
    return this.all<T>(flag).at(-1) ?? flag.default;
  }

  note(notice: string): void {
    this.#notices.add(notice);
  }

  /** Says of each of these flags that was given that it has no effect, and why. */
  noteUnused(flags: Flag[], why: string): void {
    for (const { label } of this.uses(...flags)) this.note(`${label} has no effect ${why}.`);
  }

  /** Throws for what is refused, and notes what is ignored. */
  checkSupport(): void {
    for (const { flag, value, label, hint = "" } of this.#uses) {
      if (flag.onlyWhen?.(value) === false) continue;
      const refusal = flag.status === "refused" ? flag.summary : flag.refusal?.(value);
      if (refusal !== undefined) throw new UsageError(`${label} is refused. ${refusal}`);
      if (flag.status === "ignored") this.note(`${label} has no effect. ${flag.summary}${hint}`);
    }
  }
}
