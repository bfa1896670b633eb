import { DATATYPES } from "../../tensor/datatype.ts";
import { JSON_LENGTH_HEADER } from "../inference/framing.ts";
import {
  BOOLEAN,
  type Chapter,
  COUNT,
  either,
  INTEGER,
  json,
  list,
  map,
  NUMBER,
  noted,
  object,
  oneOf,
  ref,
  STRING,
} from "./schema.ts";

export const MODEL = "/v2/models/{name}[/versions/{version}]";

const BINARY = {
  "application/octet-stream": {
    description: `The JSON document, whose length is in the header ${JSON_LENGTH_HEADER}, then each tensor's bytes.`,
  },
};
const TENSOR = { name: STRING, datatype: ref("Datatype"), shape: list(COUNT) };
const CONTENTS = { parameters: ref("Parameters"), data: ref("TensorData") };

export const KSERVE: Chapter = {
  tag: "KServe",
  about: "The KServe v2 inference protocol.",
  errorSchema: "Error",
  schemas: {
    Error: object({ error: STRING }),
    Datatype: oneOf(...DATATYPES),
    Parameters: map(either(STRING, NUMBER, BOOLEAN)),
    TensorData: noted(
      list(either(NUMBER, STRING, BOOLEAN, ref("TensorData"))),
      "Flat or nested in a request, flat in an answer. NaN, Infinity and -Infinity are bare words.",
    ),
    TensorMetadata: object({ ...TENSOR, shape: noted(list(INTEGER), "-1 is any size.") }),
    ServerMetadata: object({ name: STRING, version: STRING, extensions: list(STRING) }),
    ModelMetadata: object({
      name: STRING,
      versions: list(STRING),
      platform: STRING,
      inputs: list(ref("TensorMetadata")),
      outputs: list(ref("TensorMetadata")),
    }),
    InferRequest: object(
      { inputs: list(object(TENSOR, CONTENTS)) },
      {
        id: STRING,
        parameters: noted(
          ref("Parameters"),
          "The server reads priority, timeout (in microseconds), sequence_id, sequence_start, sequence_end " +
            "and binary_data_output. The rest go to the model.",
        ),
        outputs: noted(list(object({ name: STRING }, { parameters: ref("Parameters") })), "All, by default."),
      },
    ),
    InferResponse: object(
      { model_name: STRING, model_version: STRING, outputs: list(object(TENSOR, CONTENTS)) },
      { id: STRING, parameters: ref("Parameters") },
    ),
  },
  routes: {
    "GET /v2/health/live": { id: "serverLive", summary: "Whether the server runs" },
    "GET /v2/health/ready": {
      id: "serverReady",
      summary: "Whether the server is ready",
      details: "If it is not, the answer is 400 with no body.",
    },
    "GET /v2": {
      id: "serverMetadata",
      summary: "The server's name and version",
      answer: json(ref("ServerMetadata")),
    },
    [`GET ${MODEL}/ready`]: { id: "modelReady", summary: "Whether a model is ready" },
    [`GET ${MODEL}`]: {
      id: "modelMetadata",
      summary: "A model's inputs and outputs",
      answer: json(ref("ModelMetadata")),
    },
    [`POST ${MODEL}/infer`]: {
      id: "infer",
      summary: "Run a model",
      headers: { [JSON_LENGTH_HEADER]: noted(COUNT, "The bytes of JSON before the binary tensors.") },
      request: { ...json(ref("InferRequest")), ...BINARY },
      answer: { ...json(ref("InferResponse")), ...BINARY },
    },
  },
};
