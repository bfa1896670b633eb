import {
  BOOLEAN,
  type Chapter,
  COUNT,
  each,
  json,
  list,
  NUMBER,
  noted,
  object,
  oneOf,
  ref,
  STRING,
} from "./schema.ts";

const REQUESTS = json(object({ requests: noted(list(ref("SlowRequest")), "Slowest first.") }));
const STEPS = noted(list(ref("SlowRequestStep")), "Steps of an ensemble and BLS calls, by model.");

export const SLOW_REQUESTS: Chapter = {
  tag: "Slow requests",
  about: "Each model's slowest requests of the last 15 minutes, with where their time went.",
  errorSchema: "Error",
  schemas: {
    SlowRequest: object(
      {
        request_id: noted(STRING, "As in the `x-request-id` header of its answer."),
        time: noted({ ...STRING, format: "date-time" }, "When it ended."),
        protocol: oneOf("http", "grpc"),
        outcome: oneOf("succeeded", "failed", "cancelled"),
        duration_ms: noted(NUMBER, "The sum of the other times."),
        ...each(
          ["upload_ms", "load_ms", "prepare_ms", "queue_ms", "model_ms", "paused_ms", "send_ms"],
          NUMBER,
        ),
        calls: COUNT,
      },
      {
        stream_id: noted(STRING, "Of the gRPC stream that it came on."),
        id: noted(STRING, "From its body."),
        ...each(["model", "version"], STRING),
        key_name: STRING,
        status: noted(COUNT, "The HTTP status or the gRPC code. A message of a stream has none."),
        cache_hits: COUNT,
        steps: STEPS,
        steps_omitted: BOOLEAN,
      },
    ),
    SlowRequestStep: object(
      { model: STRING, ...each(["start_ms", "queue_ms", "model_ms"], NUMBER), calls: COUNT },
      { version: STRING, load_ms: NUMBER, cache_hits: COUNT, failed: BOOLEAN, steps: STEPS },
    ),
  },
  routes: {
    "GET /v2[/models/{name}]/slow_requests": {
      id: "slowRequests",
      summary: "The slowest recent requests",
      answer: REQUESTS,
    },
    "GET /v2/slow_requests/{id}": {
      id: "findSlowRequest",
      summary: "Those of them that have an id",
      details: "The id is a request's, its stream's, or the `id` in its body.",
      answer: REQUESTS,
    },
  },
};
