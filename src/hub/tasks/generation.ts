import { invalid } from "../../base/status.ts";
import { type JsonFields, readJson } from "../files.ts";
import { type Folder, input, OPTIONAL, output } from "../folder.ts";
import { architectureOf } from "../model-config.ts";
import { ggufAdvice } from "../quants.ts";
import type { Source } from "../source.ts";
import { hasCheckpoint } from "../transformers/checkpoint.ts";
import { readCheckpoint, transformersFolder } from "../transformers/step.ts";
import type { Task } from "./task.ts";

const TEXT_TAGS = ["text-generation", "text2text-generation", "summarization", "translation"];
/** Claimed only to be refused with the reason. */
const IMAGE_TAGS = ["image-text-to-text", "image-to-text"];
const GENERATES = /(ForCausalLM|LMHeadModel|ForConditionalGeneration|MarianMTModel)$/;
const TOKENIZER_FILE = "tokenizer_config.json";
const TEMPLATE_FILE = "chat_template.jinja";
/** Of all running answers together. It also bounds the context, since one answer alone always runs. */
const CACHE_TOKENS = 16_384;
/** For a model that states none, as those without a table of positions do. */
const DEFAULT_CONTEXT_LENGTH = 2048;

const PLAIN_TEMPLATE = `{#- This model has no chat template of its own. It reads the messages as one text. -#}
{%- for message in messages -%}
  {%- if not loop.first %}{{ "\\n\\n" }}{% endif -%}
  {{- message.content -}}
{%- endfor -%}
`;

export const GENERATION: Task = {
  name: "generation",
  detect: ({ tag, architecture }) =>
    tag === "" ? GENERATES.test(architecture) : [...TEXT_TAGS, ...IMAGE_TAGS].includes(tag),

  async fromSafetensors(source) {
    const { name, files, config, report } = source;
    refuseOtherMedia(source);
    if (!hasCheckpoint(files))
      throw invalid(`${files.label} has no weights that transformers reads. ${ggufAdvice(files)}`);
    const checkpoint = await readCheckpoint(source);
    const tokenizer = await readJson(files, TOKENIZER_FILE);
    if (config.is_encoder_decoder !== true)
      report.info(`a GGUF conversion is faster, and enforces tool calls and schemas. ${ggufAdvice(files)}`);
    const folder = transformersFolder(checkpoint, {
      script: "generation.py",
      imports: ["answer_text.py", "job_loop.py", "token_batch.py", "token_sampling.py", "token_scheduler.py"],
      // The model batches by itself, a token at a time.
      maxBatchSize: 0,
      declarations: [
        "model_transaction_policy { decoupled: true }",
        input("text_input", "STRING"),
        input("stream", "BOOL", [1], OPTIONAL),
        input("sampling_parameters", "STRING", [1], OPTIONAL),
        output("text_output", "STRING"),
        output("finish_reason", "STRING"),
        output("num_input_tokens", "INT32"),
        output("num_output_tokens", "INT32"),
      ],
      parameters: {
        context_length: Math.min(contextLengthOf(config, tokenizer), CACHE_TOKENS),
        cache_tokens: CACHE_TOKENS,
        slots: 32,
        max_requests: 256,
      },
    });
    return new Map([[name, { ...folder, ...chatFiles(source, tokenizer) }]]);
  },
};

function refuseOtherMedia({ files, config }: Source): void {
  const parts = Object.keys(config).filter((key) => config[key]);
  const has = (pattern: RegExp): boolean =>
    [...parts, String(config.model_type)].some((each) => pattern.test(each));
  const sees = IMAGE_TAGS.includes(files.pipelineTag ?? "") || has(/^(vision|visual)/);
  if (!sees && !has(/^(audio|speech)/)) return;
  throw invalid(
    `${files.label} (${architectureOf(config)}) is a model for ${sees ? "images" : "sound"} and text, and ` +
      `Despina generates from text only. Choose a model for text alone, or serve this one from a Python model.`,
  );
}

function contextLengthOf(config: JsonFields, tokenizer: JsonFields): number {
  const stated = [
    config.max_position_embeddings,
    config.n_positions,
    config.max_seq_len,
    tokenizer.model_max_length,
  ];
  // Tokenizers without a limit give 1e30.
  return stated.map(Number).find((each) => Number.isSafeInteger(each) && each > 0) ?? DEFAULT_CONTEXT_LENGTH;
}

/** The server looks for them in the model's folder, and not among the weights. */
function chatFiles({ files, config }: Source, tokenizer: JsonFields): Folder {
  const own = [TOKENIZER_FILE, TEMPLATE_FILE].filter((path) => files.paths.includes(path));
  const lacksTemplate = !own.includes(TEMPLATE_FILE) && !tokenizer.chat_template;
  return {
    ...Object.fromEntries(own.map((path) => [path, { hub: path }])),
    ...(lacksTemplate && config.is_encoder_decoder === true && { [TEMPLATE_FILE]: { text: PLAIN_TEMPLATE } }),
  };
}
