import { OWN_PARAMETERS } from "../config/own-parameters.ts";
import {
  type Folder,
  lines,
  literal,
  type Models,
  originLine,
  type Parameters,
  parameterLines,
} from "./folder.ts";
import type { Source } from "./source.ts";

/** By a step's tensor: the ensemble's. */
export type Wires = Readonly<Record<string, string>>;

export interface Step {
  /** Its model is called `NAME-ROLE`. */
  readonly role: string;
  readonly folder: Folder;
  readonly inputs: Wires;
  readonly outputs: Wires;
}

/** What clients see of a pipeline. */
export interface Interface {
  readonly declarations: readonly string[];
  readonly parameters?: Parameters;
  /** Beside its config.pbtxt. */
  readonly files?: Folder;
}

/** The ensemble hands its steps one row at a time, so this bounds only the size of an answer. */
const MAX_ROWS_IN_REQUEST = 16_384;

/** The steps' models, and the ensemble that joins them. */
export function ensembleOf({ name, origin }: Source, seen: Interface, steps: readonly Step[]): Models {
  const nameOf = ({ role }: Step): string => `${name}-${role}`;
  const config = lines(
    originLine(origin),
    'platform: "ensemble"',
    `max_batch_size: ${MAX_ROWS_IN_REQUEST}`,
    ...seen.declarations,
    ...parameterLines(seen.parameters ?? {}),
    "# Each row of a request passes through the steps by itself.",
    ...parameterLines({ [OWN_PARAMETERS.splitBatches]: true }),
    "ensemble_scheduling {",
    ...steps.flatMap((step) => stepLines(nameOf(step), step)),
    "}",
  );
  return new Map([
    ...steps.map((step): [string, Folder] => [nameOf(step), step.folder]),
    [name, { "config.pbtxt": config, ...seen.files }],
  ]);
}

export function same(...names: string[]): Wires {
  return Object.fromEntries(names.map((name) => [name, name]));
}

function stepLines(model: string, { inputs, outputs }: Step): string[] {
  const wire = (field: string, wires: Wires): string[] =>
    Object.entries(wires).map(
      ([key, value]) => `    ${field} { key: ${literal(key)} value: ${literal(value)} }`,
    );
  const header = ["  step {", `    model_name: ${literal(model)}`, "    model_version: -1"];
  return [...header, ...wire("input_map", inputs), ...wire("output_map", outputs), "  }"];
}
