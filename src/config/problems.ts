import { quote, StatusError } from "../base/status.ts";
import { listProblems } from "./diagnostics.ts";

export interface Problem {
  /** Such as `input[0].dims[1]`. The field need not be present. */
  readonly path: string;
  readonly message: string;
}

export type Problems = Generator<Problem, void, undefined>;

/** A configuration that can be read but not served. */
export class InvalidConfigError extends StatusError {
  override readonly name: string = "InvalidConfigError";
  readonly problems: readonly Problem[];

  constructor(model: string, problems: readonly Problem[]) {
    const lines = listProblems(problems.map(({ path, message }) => `${path}: ${message}`));
    super(
      "INVALID_ARG",
      `invalid configuration of model ${quote(model)}:${problems.length > 1 ? "\n" : " "}${lines}`,
    );
    this.problems = problems;
  }
}

export function refuseAny(model: string, problems: readonly Problem[]): void {
  if (problems.length > 0) throw new InvalidConfigError(model, problems);
}
