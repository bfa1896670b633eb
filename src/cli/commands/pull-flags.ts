import { type Choices, TASK_NAMES, WEIGHT_FORMATS } from "../../hub/choices.ts";
import { topic, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { choice, expected, nonEmpty, presence, type ValueType } from "../values.ts";
import { type Help, parseSubcommand, type Subcommand, type Syntax } from "./syntax.ts";

export interface PullCommand {
  readonly action: "pull";
  readonly source: string;
  readonly directory: string;
  readonly choices: Choices;
}

const modelName: ValueType<string> = {
  placeholder: "NAME",
  parse(text) {
    if (!/^\w[\w.-]{0,199}$/.test(text)) throw expected("letters, digits, '_', '.' and '-'", text);
    return text;
  },
};

const OURS = { ours: true } as const;

export const CHOICE_FLAGS = {
  name: works("name", modelName, undefined, "What to call a lone file or a hub model.", OURS),
  task: works("task", choice(...TASK_NAMES), undefined, "What a hub model does, if its files mislead.", OURS),
  format: works(
    "weights",
    choice(...WEIGHT_FORMATS),
    undefined,
    "Which kind of a hub model's weights to use.",
    OURS,
  ),
  trustsCode: works(
    "trust-remote-code",
    presence,
    false,
    "Let a hub model's own Python code, and its pickled weights, run.",
    OURS,
  ),
  onnxFile: works(
    "onnx-file",
    nonEmpty("PATH"),
    undefined,
    "Which of a hub model's ONNX files to use, such as onnx/model_quantized.onnx.",
    OURS,
  ),
};

export function choicesOf(given: Given): Choices {
  return {
    name: given.get(CHOICE_FLAGS.name),
    task: given.get(CHOICE_FLAGS.task),
    format: given.get(CHOICE_FLAGS.format),
    trustsCode: given.get(CHOICE_FLAGS.trustsCode),
    onnxFile: given.get(CHOICE_FLAGS.onnxFile),
  };
}

const SYNTAX: Syntax = {
  usage: "despina pull hf:OWNER/NAME[:QUANT][@REVISION] DIR [flags]",
  description: `Adds a hub model to the repository DIR, as ordinary models that you can edit. QUANT picks a GGUF file, such
as Q8_0. A local folder in the hub's layout can take the place of hf:OWNER/NAME.
HF_TOKEN or a stored login, HF_ENDPOINT, HF_HUB_OFFLINE and HTTPS_PROXY apply.`,
  operands: ["hf:OWNER/NAME", "DIR"],
  topics: [topic("Flags", CHOICE_FLAGS)],
};

export const PULL: Subcommand<PullCommand> = { syntax: SYNTAX, parse: parsePull };

function parsePull(argv: readonly string[]): PullCommand | Help {
  return parseSubcommand(argv, SYNTAX, (given) => {
    const [source = "", directory = ""] = given.operands;
    return { action: "pull" as const, source, directory, choices: choicesOf(given) };
  });
}
