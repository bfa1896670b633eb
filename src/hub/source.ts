import type { Choices } from "./choices.ts";
import type { HubFiles, JsonFields } from "./files.ts";
import type { HubReport } from "./report.ts";

/** A hub model that is being made into the models of a repository. */
export interface Source {
  /** What clients will call it. */
  readonly name: string;
  /** `hf:OWNER/NAME@COMMIT`, or the folder. */
  readonly origin: string;
  readonly files: HubFiles;
  /** Its config.json. */
  readonly config: JsonFields;
  readonly choices: Choices;
  readonly report: HubReport;
  /** The model that this one is a conversion of. */
  findOriginal(): Promise<HubFiles | undefined>;
}
