import { inspect } from "node:util";
import { CODES, type Code, StatusError } from "../../../base/status.ts";

const OWN_CODE = new URL("../../..", import.meta.url);
const MAX_CAUSES = 5;

/** The error, its causes and the frames of their stacks that are the model's. */
export function describeFault(thrown: unknown, depth = 0): string {
  if (!(thrown instanceof Error)) return typeof thrown === "string" ? thrown : inspect(thrown);
  const frames = String(thrown.stack)
    .split("\n")
    .filter((line) => /^\s+at /.test(line) && isOfModel(line));
  const cause =
    thrown.cause === undefined || depth === MAX_CAUSES
      ? []
      : [`caused by ${describeFault(thrown.cause, depth + 1)}`];
  return [`${thrown.name}: ${thrown.message}`, ...frames, ...cause].join("\n");
}

function isOfModel(frame: string): boolean {
  return !frame.includes(OWN_CODE.href) && !/[( ]node:|\(<anonymous>\)/.test(frame);
}

/** The status, if the model chose one. A package may throw that of another copy of Despina. */
export function chosenStatus(thrown: unknown): StatusError | undefined {
  if (!(thrown instanceof Error) || thrown.name !== "StatusError") return undefined;
  const { code } = thrown as { code?: Code };
  return code && CODES.includes(code) ? new StatusError(code, thrown.message) : undefined;
}

/** Runs code of the model, and gives what it throws the place where that happened. */
export async function attempt<T>(work: () => T): Promise<Awaited<T>> {
  try {
    return await work();
  } catch (thrown) {
    throw chosenStatus(thrown) ?? new StatusError("INTERNAL", describeFault(thrown));
  }
}
