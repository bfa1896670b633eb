import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import type { Interface } from "../ensemble.ts";
import { input, OPTIONAL, output } from "../folder.ts";

/** Adds what every task on text takes and gives. Its `truncate` must be wired to the first step. */
export function textInterface(maxTokens: number, own: Interface): Interface {
  return {
    ...own,
    declarations: [
      ...own.declarations,
      input("truncate", "STRING", [1], OPTIONAL),
      output("token_count", "INT32"),
    ],
    parameters: { [OWN_PARAMETERS.maxTokens]: maxTokens, ...own.parameters },
  };
}
