import { LOG_FORMATS } from "../../base/server-log.ts";
import { MODEL } from "./kserve.ts";
import {
  ANY_OBJECT,
  BOOLEAN,
  type Chapter,
  COUNT,
  type Description,
  each,
  either,
  events,
  FILE,
  form,
  INTEGER,
  json,
  list,
  map,
  NUMBER,
  noted,
  nullable,
  object,
  oneOf,
  ref,
  type Schemas,
  STRING,
} from "./schema.ts";

const REPOSITORY = "/v2/repository[/{repository}]";
const TRACE = "/v2[/models/{name}]/trace/setting";
const EXPLICIT = "Needs a control mode that allows it. A path that names a repository gets 501.";

const durations = (...names: string[]): Schemas => each(names, ref("Duration"));
const COMPUTE = durations("compute_input", "compute_infer", "compute_output");
const STATISTICS = json(object({ model_stats: list(ref("ModelStatistics")) }));
const REGION = { key: STRING, byte_size: COUNT };
const FLAT_VALUE = either(STRING, NUMBER, BOOLEAN, ref("TensorData"));
const GENERATE = {
  request: {
    ...json(ref("GenerateRequest")),
    ...form(noted(map(either(FILE, list(FILE))), "Names as in JSON. Parts of one name are a batch.")),
    "application/octet-stream": noted(FILE, "The model's one required BYTES input."),
  },
  optionalRequest: true,
};

function sharedMemory(kind: "System" | "Cuda", register: Partial<Description>): Chapter["routes"] {
  const path = `/v2/${kind.toLowerCase()}sharedmemory`;
  const what = `${kind === "Cuda" ? "CUDA" : "system"} shared memory`;
  return {
    [`GET ${path}[/region/{name}]/status`]: {
      id: `list${kind}Regions`,
      summary: `Registered regions of ${what}`,
      answer: json(list(ref("Region"))),
    },
    [`POST ${path}/region/{name}/register`]: {
      id: `register${kind}Region`,
      summary: `Register a region of ${what}`,
      ...register,
    },
    [`POST ${path}[/region/{name}]/unregister`]: {
      id: `unregister${kind}Regions`,
      summary: `Unregister one region of ${what}, or all`,
    },
  };
}

export const TRITON: Chapter = {
  tag: "Triton",
  about: "Triton's extensions of the KServe protocol.",
  errorSchema: "Error",
  schemas: {
    GenerateRequest: noted(
      { ...object({}, { id: STRING, parameters: map(FLAT_VALUE) }), additionalProperties: FLAT_VALUE },
      "A key that names an input is that input. Any other is a parameter.",
    ),
    GenerateResponse: noted(
      {
        ...object({ model_name: STRING, model_version: STRING }, { id: STRING }),
        additionalProperties: FLAT_VALUE,
      },
      "Each output and parameter is a key.",
    ),
    ModelConfig: noted(
      {
        ...object({ name: STRING, max_batch_size: COUNT, input: list(ANY_OBJECT), output: list(ANY_OBJECT) }),
        additionalProperties: true,
      },
      "Every field of config.pbtxt, with its default filled in.",
    ),
    Duration: object({ count: COUNT, ns: COUNT }),
    ModelStatistics: object({
      name: STRING,
      version: STRING,
      last_inference: noted(COUNT, "Milliseconds since 1970."),
      inference_count: COUNT,
      execution_count: COUNT,
      inference_stats: object({
        ...durations("success", "fail", "queue", "cache_hit", "cache_miss"),
        ...COMPUTE,
      }),
      response_stats: map(
        object(durations("compute_infer", "compute_output", "success", "fail", "empty_response", "cancel")),
      ),
      batch_stats: list(object({ batch_size: COUNT, ...COMPUTE })),
      memory_usage: list(object({ type: STRING, id: INTEGER, byte_size: COUNT })),
    }),
    IndexEntry: object(
      { name: STRING },
      { version: STRING, state: oneOf("READY", "UNAVAILABLE", "LOADING", "UNLOADING"), reason: STRING },
    ),
    Region: object({ name: STRING, offset: COUNT, ...REGION }),
    TraceSettings: object(
      {
        trace_level: list(oneOf("OFF", "TIMESTAMPS", "TENSORS")),
        ...each(["trace_rate", "trace_count", "trace_mode"], STRING),
      },
      each(["log_frequency", "trace_file"], STRING),
    ),
    LogSettings: object(
      {},
      {
        log_file: STRING,
        ...each(["log_info", "log_warning", "log_error"], BOOLEAN),
        log_verbose_level: COUNT,
        log_format: oneOf(...LOG_FORMATS),
      },
    ),
  },
  routes: {
    [`POST ${MODEL}/generate`]: {
      id: "generate",
      summary: "Run a model on a flat document",
      ...GENERATE,
      answer: json(ref("GenerateResponse")),
    },
    [`POST ${MODEL}/generate_stream`]: {
      id: "generateStream",
      summary: "Run a model, and stream its responses",
      details: "The first response decides the status. A later error is an event.",
      ...GENERATE,
      answer: events(either(ref("GenerateResponse"), ref("Error"))),
      error: events(ref("Error")),
    },
    [`GET ${MODEL}/config`]: {
      id: "modelConfig",
      summary: "A model's configuration",
      answer: json(ref("ModelConfig")),
    },
    "GET /v2/models/stats": { id: "allStatistics", summary: "Every model's statistics", answer: STATISTICS },
    [`GET ${MODEL}/stats`]: { id: "modelStatistics", summary: "A model's statistics", answer: STATISTICS },
    [`POST ${REPOSITORY}/index`]: {
      id: "repositoryIndex",
      summary: "Every model, with its state",
      request: json(object({}, { ready: noted(BOOLEAN, "Only those that are ready.") })),
      optionalRequest: true,
      answer: json(list(ref("IndexEntry"))),
    },
    [`POST ${REPOSITORY}/models/{name}/load`]: {
      id: "loadModel",
      summary: "Load or reload a model",
      details: EXPLICIT,
      request: json(
        object(
          {},
          {
            parameters: noted(map(STRING), "`config` is JSON in a string. `file:PATH` is a file in base64."),
          },
        ),
      ),
      optionalRequest: true,
    },
    [`POST ${REPOSITORY}/models/{name}/unload`]: {
      id: "unloadModel",
      summary: "Unload a model",
      details: EXPLICIT,
      request: json(object({}, { parameters: object({}, { unload_dependents: BOOLEAN }) })),
      optionalRequest: true,
    },
    ...sharedMemory("System", {
      details: "Needs --allow-client-shm.",
      request: json(object(REGION, { offset: COUNT })),
    }),
    ...sharedMemory("Cuda", { details: "Always refused: there is no CUDA shared memory." }),
    [`GET ${TRACE}`]: {
      id: "traceSettings",
      summary: "The trace settings",
      answer: json(ref("TraceSettings")),
    },
    [`POST ${TRACE}`]: {
      id: "updateTraceSettings",
      summary: "Change the trace settings",
      request: json(noted(map(nullable(either(STRING, INTEGER, list(STRING)))), "Null clears a setting.")),
      answer: json(ref("TraceSettings")),
    },
    "GET /v2/logging": { id: "logSettings", summary: "The log settings", answer: json(ref("LogSettings")) },
    "POST /v2/logging": {
      id: "updateLogSettings",
      summary: "Change the log settings",
      request: json(ref("LogSettings")),
      answer: json(ref("LogSettings")),
    },
  },
};
