// The forms of the routes that serve a kind of model. The server says which of them a model fits.
import type { ModelUse, Task } from "../../../src/http/console/documents.ts";
import { modelPath } from "../../api/client.ts";
import type { ModelConfig } from "../../api/documents.ts";
import { counted } from "../../ui/format.ts";
import { Generation } from "../answer/generation.tsx";
import {
  classesAnswer,
  embeddingsAnswer,
  entitiesAnswer,
  ranksAnswer,
  transcriptAnswer,
  vectorAnswer,
} from "../answer/tasks.tsx";
import { Missing, Mistake } from "../draft.ts";
import type { Form } from "../form.tsx";
import { showShape } from "../port.ts";
import { fileOf, sourceOf } from "../read/source.ts";
import { textsOf } from "../read/texts.ts";
import { encoded, requestTo, Upload } from "../request.ts";
import { inSlices } from "../steps.ts";
import type { FieldSpec } from "../use-fields.ts";
import { optionsField } from "./object-field.ts";

type Options = object | undefined;
type Texts = readonly string[];

const QUESTION = "Which moon circles Neptune?";
const TEXTS = [
  "Despina is a small moon of Neptune.",
  "Bread needs yeast.",
  "Triton is Neptune's largest moon.",
];

export function taskForm(task: Exclude<Task, "chat">, config: ModelConfig, use: ModelUse): Form {
  const model = config.name;
  const root = modelPath(model);
  const example = new Map(use.example.map(([name, values]) => [name, values.map(String)]));
  const texts = (label: string): FieldSpec<Texts> => textsField(label, example.get("text") ?? TEXTS);
  switch (task) {
    case "complete":
      return form<[string, Options]>({
        fields: [
          proseField("prompt", "Prompt", example.get("text_input")?.[0] ?? "The moons of Neptune are"),
          {
            ...optionsField(task, '{"temperature": 0.7}', ["model", "prompt", "stream", "n"]),
            first: { text: '{"max_tokens": 128}' },
          },
        ],
        request: ([prompt, options]) =>
          requestTo("v1/completions", { model, prompt, ...streamed(config), ...options }, true),
        receiver: () => new Generation(),
      });
    case "embed": {
      const body = ([input, options]: [Texts, Options]): object => ({ model, input, ...options });
      return form<[Texts, Options]>({
        fields: [
          texts("Texts"),
          optionsField(task, '{"input_type": "query"}', ["model", "input", "encoding_format"]),
        ],
        request: (values) => requestTo("v1/embeddings", body(values)),
        encode: (values) =>
          encoded(requestTo("v1/embeddings", { ...body(values), encoding_format: "base64" })),
        receiver: ([input]) => embeddingsAnswer(input),
      });
    }
    case "rerank":
      return form<[string, Texts, Options]>({
        fields: [
          { ...proseField("query", "Query", example.get("query")?.[0] ?? QUESTION), isLine: true },
          texts("Documents"),
          optionsField(task, '{"top_n": 3}', ["model", "query", "documents"]),
        ],
        request: ([query, documents, options]) =>
          requestTo("v1/rerank", { model, query, documents, ...options }),
        receiver: ([, documents]) => ranksAnswer(documents),
      });
    case "classify":
      return form<[Texts, Options]>({
        fields: [texts("Texts"), optionsField(task, '{"top_k": 3}', ["model", "inputs"])],
        request: ([inputs, options]) =>
          requestTo(`${root}/predict`, { inputs: inputs.map((text) => [text]), ...options }),
        receiver: ([inputs]) => classesAnswer(inputs),
      });
    case "findEntities":
      return form<[Texts]>({
        fields: [texts("Texts")],
        request: ([inputs]) => requestTo(root, { inputs }),
        receiver: ([inputs]) => entitiesAnswer(inputs),
      });
    case "classifyImage":
    case "embedImage":
      return form<[File]>({
        fields: [fileField("image", "Picture")],
        request: ([file]) => requestTo(root, file),
        receiver: () => (task === "embedImage" ? vectorAnswer : classesAnswer(undefined)),
      });
    case "transcribe":
      return form<[File]>({
        fields: [fileField("audio", "Recording")],
        request: ([file]) =>
          requestTo(
            "v1/audio/transcriptions",
            new Upload([
              ["model", model],
              ["file", file],
            ]),
          ),
        receiver: () => transcriptAnswer,
      });
  }
}

/** Checks a form against the types of its own values. */
function form<Values extends readonly unknown[]>(typed: Form<Values>): Form {
  return typed as unknown as Form;
}

/** The server warns of a request for counts that the model does not give. */
export function streamed({ output }: ModelConfig): object {
  const counts = output.some(({ name }) => name === "num_output_tokens");
  return { stream: true, ...(counts && { stream_options: { include_usage: true } }) };
}

export function proseField(id: string, label: string, text: string): FieldSpec<string> {
  return {
    id,
    label,
    first: { text },
    isProse: true,
    isBlamed: (message) => message.startsWith(`'${id}`),
    read(draft) {
      fileOf(draft);
      return { value: draft.text };
    },
  };
}

function textsField(label: string, first: Texts): FieldSpec<Texts> {
  return {
    id: "texts",
    label,
    type: "one a line, or a list",
    first: { text: first.some((text) => /[\r\n]/.test(text)) ? JSON.stringify(first) : first.join("\n") },
    isProse: true,
    takesFile: "data",
    isBlamed: (message) => /^'(inputs?|documents)\b/.test(message),
    async read(draft, signal) {
      const options = { name: "text", split: "lines", takesColumns: false } as const;
      const { value, choices } = await inSlices(textsOf(await sourceOf(draft), options), signal);
      const { items, shape, notes = [] } = value;
      if (items.length === 0) throw new Mistake("Enter a text, or choose a file.");
      if (shape.filter((size) => size > 1).length > 1) {
        throw new Mistake(`These texts have the shape ${showShape(shape)}. Give one list.`, choices);
      }
      return { value: items, notes: [`Sends ${counted(items.length, "text")}.`, ...notes], choices };
    },
  };
}

function fileField(kind: "image" | "audio", label: string): FieldSpec<File> {
  return {
    id: kind,
    label,
    first: { text: "" },
    takesFile: kind,
    isBlamed: () => true,
    read(draft) {
      const file = fileOf(draft);
      if (!file) throw new Missing(`Choose a ${label.toLowerCase()} first.`);
      if (file.size === 0) throw new Mistake("This file is empty.");
      return { value: file };
    },
  };
}
