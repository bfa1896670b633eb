import { invalid, quote } from "../../base/status.ts";
import { Pace, type Steps } from "../../base/steps.ts";
import { NO_PARAMETERS, type Parameters, type ParameterValue } from "../../contract/inference.ts";
import type { ClientInput, ClientOutput, ClientRequest } from "../../service/api.ts";
import { DATATYPES, type Datatype } from "../../tensor/datatype.ts";
import { EMPTY, type Payload } from "../../tensor/payload.ts";
import { MAX_RANK } from "../../tensor/tensor.ts";
import { Reader } from "./reader.ts";
import * as tags from "./tags.ts";
import { readTypedContents } from "./typed-contents.ts";

/** Inputs, outputs, raw contents and parameters together. Two bytes on the wire can cost an object each. */
export const MAX_ENTRIES = 16_384;

type ParameterMap = Map<string, ParameterValue>;

interface Input extends ClientInput {
  data: Payload;
  readonly contents: readonly Payload[] | undefined;
}

/** A ModelInferRequest. After a failed `read` it holds what came before the fault, such as the id. */
export class InferRequestMessage implements ClientRequest {
  readonly streaming: boolean;
  readonly forwarded: ClientRequest["forwarded"];
  hasTypedContents = false;
  model = "";
  version = "";
  id = "";
  readonly outputs: ClientOutput[] = [];
  readonly #inputs: Input[] = [];
  readonly #raw: Payload[] = [];
  #parameters: ParameterMap | undefined;
  #entries = 0;

  constructor(streaming: boolean, forwarded: ClientRequest["forwarded"]) {
    this.streaming = streaming;
    this.forwarded = forwarded;
  }

  get inputs(): readonly ClientInput[] {
    return this.#inputs;
  }

  get parameters(): Parameters {
    return this.#parameters ?? NO_PARAMETERS;
  }

  /** Raw contents stay views of `bytes`. Throws RpcError for bad protobuf, StatusError for a bad request. */
  read(bytes: Payload): void {
    const reader = new Reader(bytes);
    while (reader.left > 0) {
      const tag = reader.tag();
      if (tag === tags.MODEL_NAME) this.model = reader.string();
      else if (tag === tags.MODEL_VERSION) this.version = reader.string();
      else if (tag === tags.ID) this.id = reader.string();
      else if (tag === tags.REQUEST_INPUT) this.#inputs.push(this.#readInput(reader));
      else if (tag === tags.REQUEST_OUTPUT) this.outputs.push(this.#readOutput(reader));
      else if (tag === tags.REQUEST_RAW) this.#raw.push(this.#readBytes(reader));
      else if (tag === tags.PARAMETERS) this.#parameters = this.#readParameter(reader, this.#parameters);
      else reader.skip(tag);
    }
    this.#giveData();
  }

  /** `reserve` is asked before anything is allocated, since a varint of one byte can become eight. */
  *decodeTypedContents(reserve: (bytes: number) => void): Steps<void> {
    const pace = new Pace();
    for (const input of this.#inputs) {
      if (input.contents) input.data = yield* readTypedContents(input.contents, input, reserve, pace);
    }
  }

  #countEntry(): void {
    if (++this.#entries > MAX_ENTRIES) {
      throw invalid(
        `a request may have at most ${MAX_ENTRIES} inputs, outputs, contents and parameters in all.`,
      );
    }
  }

  #readBytes(reader: Reader): Payload {
    this.#countEntry();
    return reader.bytes();
  }

  #readInput(reader: Reader): Input {
    this.#countEntry();
    let name = "";
    let datatype = "";
    const shape: number[] = [];
    let parameters: ParameterMap | undefined;
    let contents: Payload[] | undefined;
    const outer = reader.enter();
    while (reader.left > 0) {
      const tag = reader.tag();
      if (tag === tags.TENSOR_NAME) name = reader.string();
      else if (tag === tags.TENSOR_DATATYPE) datatype = reader.string();
      else if (tag === tags.TENSOR_DIMENSION) readDimension(reader, shape, name);
      else if (tag === tags.TENSOR_SHAPE) readShape(reader, shape, name);
      else if (tag === tags.PARAMETERS) parameters = this.#readParameter(reader, parameters);
      else if (tag === tags.TENSOR_CONTENTS) {
        contents ??= [];
        contents.push(this.#readBytes(reader));
      } else reader.skip(tag);
    }
    reader.leave(outer);
    return { name, datatype: datatypeOf(datatype, name), shape, data: EMPTY, parameters, contents };
  }

  #readOutput(reader: Reader): ClientOutput {
    this.#countEntry();
    let name = "";
    let parameters: ParameterMap | undefined;
    const outer = reader.enter();
    while (reader.left > 0) {
      const tag = reader.tag();
      if (tag === tags.TENSOR_NAME) name = reader.string();
      else if (tag === tags.REQUEST_OUTPUT_PARAMETERS) parameters = this.#readParameter(reader, parameters);
      else reader.skip(tag);
    }
    reader.leave(outer);
    return { name, parameters };
  }

  #readParameter(reader: Reader, parameters: ParameterMap = new Map()): ParameterMap {
    this.#countEntry();
    let key = "";
    let value: ParameterValue | undefined;
    const outer = reader.enter();
    while (reader.left > 0) {
      const tag = reader.tag();
      if (tag === tags.ENTRY_KEY) key = reader.string();
      else if (tag === tags.ENTRY_VALUE) value = readValue(reader) ?? value;
      else reader.skip(tag);
    }
    reader.leave(outer);
    if (value === undefined) {
      throw invalid(
        `invalid value type for ${quote(key)} parameter: it has no value. Set one, or leave it out.`,
      );
    }
    return parameters.set(key, value);
  }

  /** Raw contents belong, in order, to the inputs that are not in shared memory. */
  #giveData(): void {
    const raw = this.#raw;
    let used = 0;
    for (const input of this.#inputs) {
      if (input.parameters?.has("shared_memory_region")) {
        if (input.contents) throw twoSources("shared memory", input, this.model);
      } else if (input.contents) {
        if (raw.length > 0) throw twoSources("raw_input_contents", input, this.model);
        this.hasTypedContents = true;
      } else {
        const data = raw[used++];
        if (!data) {
          throw invalid(
            `unable to find data for input tensor ${quote(input.name)}. ` +
              "Give it contents, an entry in raw_input_contents, or a shared memory region.",
          );
        }
        input.data = data;
      }
    }
    if (used < raw.length && raw.slice(used).some((data) => data.length > 0)) {
      throw invalid(`raw_input_contents has ${raw.length} entries, but only ${used} inputs need one.`);
    }
  }
}

function twoSources(source: string, input: Input, model: string): Error {
  return invalid(
    `contents field must not be specified when using ${source} for ${quote(input.name)} ` +
      `for model ${quote(model)}. Give its data in one way only.`,
  );
}

/** Returns the server's own string, which compares and looks up faster than one from the wire. */
function datatypeOf(text: string, input: string): Datatype {
  const datatype = DATATYPES[DATATYPES.indexOf(text as Datatype)];
  if (datatype) return datatype;
  throw invalid(
    `input ${quote(input)} has invalid datatype ${quote(text)}. Use one of ${DATATYPES.join(", ")}.`,
  );
}

function readShape(reader: Reader, shape: number[], input: string): void {
  const outer = reader.enter();
  while (reader.left > 0) readDimension(reader, shape, input);
  reader.leave(outer);
}

function readDimension(reader: Reader, shape: number[], input: string): void {
  if (shape.length === MAX_RANK) throw invalid(`input ${quote(input)} has more than ${MAX_RANK} dimensions.`);
  const size = reader.integer();
  if (size < 0 || size > Number.MAX_SAFE_INTEGER) {
    throw invalid(`input ${quote(input)} has ${size} in its shape. Each dimension must be its actual size.`);
  }
  shape.push(size);
}

function readValue(reader: Reader): ParameterValue | undefined {
  let value: ParameterValue | undefined;
  const outer = reader.enter();
  while (reader.left > 0) {
    const tag = reader.tag();
    if (tag === tags.BOOL_PARAM) value = reader.bool();
    else if (tag === tags.INT64_PARAM) value = reader.int64();
    else if (tag === tags.STRING_PARAM) value = reader.string();
    else if (tag === tags.DOUBLE_PARAM) value = reader.double();
    else if (tag === tags.UINT64_PARAM) value = BigInt.asUintN(64, reader.int64());
    else reader.skip(tag);
  }
  reader.leave(outer);
  return value;
}
