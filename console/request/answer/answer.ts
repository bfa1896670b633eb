import type { JSX } from "preact";
import type { Steps } from "../steps.ts";

export interface Answer {
  /** Has a bounded size, however large the answer is. */
  view(): JSX.Element | undefined;
  /** All of it. */
  whole(): Steps<string>;
  readonly fileName: string;
  /** Go beside the time. */
  figures?(): string[];
  /** Its end is kept in view. */
  readonly grows?: boolean;
}

export interface StreamedAnswer extends Answer {
  add(event: string, elapsedUs: number): void;
}
