// The form that every model has: its inputs, as the protocol takes them.
import type { ModelUse } from "../../../src/http/console/documents.ts";
import { modelPath } from "../../api/client.ts";
import type { ModelConfig } from "../../api/documents.ts";
import { Fill, ONE_LINE, write } from "../../data/json.ts";
import { EventLog } from "../answer/events.tsx";
import { inferenceAnswer } from "../answer/inference.tsx";
import { Mistake } from "../draft.ts";
import type { Form } from "../form.tsx";
import { type Port, portsOf, product, showShape } from "../port.ts";
import { flatShape } from "../read/shape.ts";
import { readTensor, type Tensor } from "../read/tensor.ts";
import { type Encoded, encoded, type ModelRequest, requestTo, Upload } from "../request.ts";
import type { FieldSpec } from "../use-fields.ts";
import { objectField } from "./object-field.ts";

const SEQUENCE = '{"sequence_id": 1, "sequence_start": true, "sequence_end": true}';
const ABOUT_PARAMETERS = /\bparameter|correlation ID|START flag|sequence_|'(priority|timeout)'/i;

export function tensorForm(config: ModelConfig, version: number, use: ModelUse): Form {
  const streams = config.model_transaction_policy?.decoupled ?? false;
  const path = `v2/${modelPath(config.name, version)}`;
  const ports = portsOf(config);
  const example = new Map(use.example);
  const parametersField = {
    ...objectField("parameters", "Parameters", '{"priority": 1}'),
    first: { text: config.sequence_batching ? SEQUENCE : "" },
    isBlamed: (message: string) => ABOUT_PARAMETERS.test(message),
  };
  const split = (values: readonly unknown[]): [Tensor[], object | undefined] => [
    values.slice(0, -1).filter(Boolean) as Tensor[],
    values.at(-1) as object | undefined,
  ];

  function request(values: readonly unknown[]): ModelRequest | string {
    const [inputs, parameters] = split(values);
    const generate = `${path}/${streams ? "generate_stream" : "generate"}`;
    if (inputs.some(({ data }) => data instanceof File)) {
      if (inputs.some((input) => !isFlat(input, ports))) {
        return "A file beside a tensor of this shape needs binary tensors, as Triton's clients send them.";
      }
      const parts = inputs.flatMap(partsOf);
      if (parameters) parts.push(["parameters", write(parameters, ONE_LINE)]);
      return requestTo(generate, new Upload(parts), streams);
    }
    const rest = parameters && { parameters };
    if (!streams) return requestTo(`${path}/infer`, { inputs, ...rest });
    return requestTo(
      generate,
      { ...Object.fromEntries(inputs.map(({ name, data }) => [name, data])), ...rest },
      true,
    );
  }

  return {
    fields: [
      ...ports.map((port) => inputField(port, example.get(port.name), ports, streams)),
      parametersField,
    ],
    request,
    encode: (values) =>
      streams ? encoded(request(values) as ModelRequest) : inBinary(`${path}/infer`, ...split(values)),
    receiver: () =>
      streams ? new EventLog() : (body, headers) => inferenceAnswer(body, headers, new Map(use.labels)),
  };
}

function inputField(
  port: Port,
  example: readonly unknown[] | undefined,
  ports: readonly Port[],
  streams: boolean,
): FieldSpec {
  const { name, datatype, shape, optional } = port;
  const isText = datatype === "BYTES";
  return {
    id: `input ${name}`,
    label: name,
    type: `${datatype} ${showShape(shape)}${optional ? " optional" : ""}`,
    hint: isText ? "A text, or a list of texts" : "Values, rows or nested lists",
    first: { text: firstText(port, example) },
    isLine: !isText && shape.every((size) => size === 1),
    takesShape: !streams && shape.includes(-1),
    takesFile: "data",
    // A model's own refusal seldom names an input, but with only one there is no doubt.
    isBlamed: (message) =>
      message.includes(`input '${name}'`) ||
      (ports.length === 1 && !streams && !ABOUT_PARAMETERS.test(message)),
    async read(draft, signal) {
      const reading = await readTensor(port, draft, signal);
      const tensor = reading.value;
      if (!streams || !tensor || isFlat(tensor, ports)) return reading;
      throw new Mistake(
        `A stream over HTTP takes no shapes, so ${showShape(tensor.shape)} would arrive as ` +
          `${showShape(flatShape(shape, product(tensor.shape)))}. Send one row, or use gRPC.`,
      );
    },
  };
}

/** Whether the server would give its values this shape by itself. */
function isFlat({ name, shape }: Tensor, ports: readonly Port[]): boolean {
  const declared = ports.find((port) => port.name === name)?.shape ?? [];
  return String(flatShape(declared, product(shape))) === String(shape);
}

/** An example that is too short is repeated, as in the command that `despina serve` prints. */
function firstText({ datatype, shape, optional }: Port, example: readonly unknown[] | undefined): string {
  if (!example)
    return optional ? "" : datatype === "BYTES" ? "Hello, world" : datatype === "BOOL" ? "true" : "1";
  const [first] = example;
  if (example.length === 1 && !(datatype === "BYTES" && /^\s*[[("]/.test(String(first))))
    return String(first);
  const length = product(flatShape(shape, example.length));
  const items = Array.from({ length }, (_, at) => example[at % example.length]);
  return datatype === "BYTES" ? write(items.map(String), ONE_LINE) : items.join(", ");
}

function partsOf({ name, datatype, data }: Tensor): [string, string | File][] {
  if (data instanceof File) return [[name, data]];
  if (datatype !== "BYTES") return [[name, write(data, ONE_LINE)]];
  const texts: readonly string[] =
    data instanceof Fill ? Array(data.count).fill(data.value) : (data as string[]);
  return texts.map((text) => [name, text]);
}

/** Files go as binary tensors, and so do all outputs, which JSON could not hold if they are pictures. */
function inBinary(path: string, tensors: readonly Tensor[], parameters: object | undefined): Encoded {
  const files = tensors.flatMap(({ data }) =>
    data instanceof File ? [Uint32Array.of(data.size), data] : [],
  );
  const inputs = tensors.map(({ data, ...rest }) =>
    data instanceof File ? { ...rest, parameters: { binary_data_size: 4 + data.size } } : { ...rest, data },
  );
  const { url, body } = encoded(
    requestTo(path, { inputs, parameters: { ...parameters, binary_data_output: true } }),
  );
  if (files.length === 0) return { url, body };
  const json = body as Blob;
  return {
    url,
    body: new Blob([json, ...files]),
    headers: [["Inference-Header-Content-Length", String(json.size)]],
  };
}
