import { join } from "node:path";
import { type Step, same } from "../ensemble.ts";
import { fieldsOf, type JsonFields, readJson } from "../files.ts";
import { input, OPTIONAL, output } from "../folder.ts";
import { maxTokensOf } from "../model-config.ts";
import { MODULES_FILE, readSentenceSettings, type SentenceSettings } from "../sentence-settings.ts";
import type { Source } from "../source.ts";
import { refuseForeignStages } from "./stages.ts";
import { type Checkpoint, readCheckpoint, type Script, transformersStep } from "./step.ts";

export interface TextCheckpoint extends Checkpoint {
  readonly settings: SentenceSettings;
  readonly maxTokens: number;
}

const SHARED_SCRIPTS = ["text_model.py", "tokenizing.py", "grouping.py"];

export async function readTextCheckpoint(source: Source): Promise<TextCheckpoint> {
  const { files } = source;
  await refuseForeignStages(source);
  const checkpoint = await readCheckpoint(source);
  const settings = await readSentenceSettings(files);
  // Early models of sentence-transformers keep their encoder in a folder of its own.
  const home = String(fieldsOf((await readJson(files, MODULES_FILE))[0]).path ?? "");
  const read = (name: string): Promise<JsonFields> => readJson(files, join(home, name));
  const maxTokens = maxTokensOf(await read("config.json"), await read("tokenizer_config.json"), settings);
  return { ...checkpoint, settings, maxTokens };
}

/** Adds what all text models take and give. */
export function textStep(model: TextCheckpoint, use: Script & Pick<Step, "inputs" | "outputs">): Step {
  return transformersStep(model, {
    ...use,
    imports: SHARED_SCRIPTS,
    declarations: [
      input("text", "STRING"),
      ...["text_pair", "prompt_name", "truncate"].map((name) => input(name, "STRING", [1], OPTIONAL)),
      ...use.declarations,
      output("token_count", "INT32"),
      output("tokens", "STRING"),
    ],
    parameters: { max_tokens: model.maxTokens, ...use.parameters },
    outputs: { ...use.outputs, ...same("token_count") },
  });
}
