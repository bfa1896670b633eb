import { type Step, same } from "../ensemble.ts";
import { readJson } from "../files.ts";
import { input, OPTIONAL, output } from "../folder.ts";
import { maxTokensOf } from "../model-config.ts";
import { readSentenceSettings, type SentenceSettings } from "../sentence-settings.ts";
import type { Source } from "../source.ts";
import { type Checkpoint, readCheckpoint, type Script, transformersStep } from "./step.ts";

export interface TextCheckpoint extends Checkpoint {
  readonly settings: SentenceSettings;
  readonly maxTokens: number;
}

export async function readTextCheckpoint(source: Source): Promise<TextCheckpoint> {
  const { files, config } = source;
  const checkpoint = await readCheckpoint(source);
  const settings = await readSentenceSettings(files);
  const maxTokens = maxTokensOf(config, await readJson(files, "tokenizer_config.json"), settings);
  return { ...checkpoint, settings, maxTokens };
}

/** Adds what all text models take and give. */
export function textStep(model: TextCheckpoint, use: Script & Pick<Step, "inputs" | "outputs">): Step {
  return transformersStep(model, {
    ...use,
    declarations: [
      input("text", "STRING"),
      ...["text_pair", "prompt_name", "truncate"].map((name) => input(name, "STRING", [1], OPTIONAL)),
      ...use.declarations,
      output("token_count", "INT32"),
    ],
    parameters: { max_tokens: model.maxTokens, ...use.parameters },
    outputs: { ...use.outputs, ...same("token_count") },
  });
}
