import { invalid, quote } from "../base/status.ts";

/** How far an element may move: the sum of an amount, a share of its old value, and its type's rounding. */
export interface Distance {
  readonly absolute: number;
  readonly relative: number;
  readonly rounding: boolean;
}

/** Every limit that is there must hold. A row lies along an output's last axis. */
export interface Limits {
  readonly distance?: Distance;
  /** The least for each row. */
  readonly cosine?: number;
  /** The least mean over the rows of all requests. */
  readonly meanCosine?: number;
  /** The least share, up to 1, of the rows of all requests that keep their highest element. */
  readonly topClass?: number;
}

/** Undefined is `any`, which compares no values. */
export type Tolerance = Limits | undefined;

export type ToleranceOf = (output: string) => Tolerance;

export const ROUNDING: Distance = { absolute: 0, relative: 0, rounding: true };

const NUMBER = String.raw`((?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?)`;
const TERM = new RegExp(`^${NUMBER} ?(%?)$`);
const AT_LEAST = " ?(?:of|>=|=|:)? ?";
const COSINE = new RegExp(`^(mean[ _-])?cos(?:ine)?${AT_LEAST}${NUMBER}$`);
const TOP_CLASS = new RegExp(`^(?:same[ _-])?top[ _-]?(?:class|1)(?:${AT_LEAST}${NUMBER} ?%)?$`);

/** Completes a sentence whose subject is the parameter or the flag. */
export function toleranceProblem(text: string): string {
  return (
    'must be a distance such as "0.001", a share such as "1%", both as in "1e-6 + 1%", "rounding", ' +
    `"cosine 0.99", "mean cosine 0.98", "top class", several of these with commas, or "any", not ${quote(text)}`
  );
}

/** Undefined if the text is not a tolerance. */
export function readTolerance(text: string): { readonly tolerance: Tolerance } | undefined {
  const clean = text.trim().toLowerCase().replace(/\s+/g, " ");
  if (clean === "any") return { tolerance: undefined };
  let tolerance: Limits = {};
  for (const clause of clean.split(/,| and /)) {
    const limit = limitIn(clause.trim());
    // The second test also refuses a decimal comma.
    if (!limit || Object.keys(limit).some((kind) => kind in tolerance)) return undefined;
    tolerance = { ...tolerance, ...limit };
  }
  return /\d,\d/.test(clean) ? undefined : { tolerance };
}

export function parseTolerance(text: string): Tolerance {
  const found = readTolerance(text);
  if (!found) throw invalid(`a tolerance ${toleranceProblem(text)}`);
  return found.tolerance;
}

export interface Tolerances {
  readonly of: ToleranceOf;
  /** The outputs that have one of their own, so that a command can refuse a misspelt name. */
  readonly outputs: readonly string[];
}

/** The values of a repeated flag: `TOLERANCE` for every output, or `OUTPUT=TOLERANCE` for one. */
export function parseTolerances(texts: readonly string[], fallback: Tolerance): Tolerances {
  const given = new Map<string | undefined, Tolerance>();
  for (const text of texts) {
    const at = readTolerance(text) ? -1 : text.indexOf("=");
    const output = at > 0 ? text.slice(0, at).trim() : undefined;
    if (given.has(output)) {
      const whose = output === undefined ? "all outputs" : `output ${quote(output)}`;
      throw invalid(`there are two tolerances for ${whose}. Join them with a comma.`);
    }
    given.set(output, parseTolerance(at > 0 ? text.slice(at + 1) : text));
  }
  if (!given.has(undefined)) given.set(undefined, fallback);
  return {
    of: (output) => given.get(given.has(output) ? output : undefined),
    outputs: [...given.keys()].filter((output) => output !== undefined),
  };
}

function limitIn(clause: string): Limits | undefined {
  const cosine = COSINE.exec(clause);
  if (cosine) {
    const least = Number(cosine[2]);
    return least > 1 ? undefined : { [cosine[1] ? "meanCosine" : "cosine"]: least };
  }
  const topClass = TOP_CLASS.exec(clause);
  if (topClass) {
    const percent = Number(topClass[1] ?? 100);
    return percent > 100 ? undefined : { topClass: percent / 100 };
  }
  const distance = { absolute: 0, relative: 0, rounding: false };
  for (const term of clause.split(/(?<!e)\+/).map((each) => each.trim())) {
    const [, digits, percent] = TERM.exec(term) ?? [];
    const amount = Number(digits);
    if (term === "rounding") distance.rounding = true;
    else if (!Number.isFinite(amount)) return undefined;
    else if (percent) distance.relative += amount / 100;
    else distance.absolute += amount;
  }
  return { distance };
}
