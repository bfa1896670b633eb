import {
  ANY_OBJECT,
  BOOLEAN,
  type Chapter,
  COUNT,
  each,
  json,
  list,
  NUMBER,
  nullable,
  object,
  ref,
  STRING,
} from "./schema.ts";

export const DESPINA: Chapter = {
  tag: "Despina",
  about: "Despina's own routes.",
  errorSchema: "Error",
  schemas: {},
  routes: {
    "GET /openapi.json": { id: "openApi", summary: "This document", answer: json(ANY_OBJECT) },
    "GET /": { id: "console", summary: "The console", answer: { "text/html": STRING } },
  },
};

export const CONSOLE: Chapter = {
  tag: "Console",
  about: "For the console's page alone. These routes may change or go in any release.",
  internal: true,
  errorSchema: "Error",
  schemas: {
    ConsoleVersion: object({
      ...each(["name", "namespace", "generation", "backend"], STRING),
      ...each(["version", "successes", "failures", "listedFailures", "cancellations"], COUNT),
      ...each(["batches", "batchRows", "queued", "restarts"], COUNT),
      ...each(["ready", "isMain", "sharesName"], BOOLEAN),
      tokens: nullable(
        object(each(["kvUsed", "kvCapacity", "generated", "firstTokens", "firstTokensUs"], NUMBER)),
      ),
      latencyUs: nullable(object(each(["p50", "p90", "p99"], COUNT))),
      instances: list(
        object({ name: STRING, device: STRING, pid: nullable(COUNT), memoryBytes: nullable(COUNT) }),
      ),
      steps: list(
        object({ name: STRING, namespace: STRING, version: nullable(COUNT), calls: COUNT, totalUs: NUMBER }),
      ),
    }),
    ConsoleModel: object({
      ...each(["name", "namespace", "repository", "failure"], STRING),
      change: COUNT,
      shadow: nullable(COUNT),
      missingSteps: list(object({ name: STRING, version: nullable(COUNT), hasFailed: BOOLEAN })),
      versions: list(
        object({
          version: nullable(COUNT),
          ...each(["state", "reason", "generation"], STRING),
          death: nullable(object({ instance: STRING, atMs: COUNT, cause: STRING })),
        }),
      ),
    }),
  },
  routes: {
    "GET /console/assets/{name}": {
      id: "consoleAsset",
      summary: "A file of the page",
      answer: each(["text/html", "text/javascript", "text/css", "image/svg+xml"], STRING),
    },
    "GET /console/internal/activity": {
      id: "consoleActivity",
      summary: "What every serving model is doing",
      answer: json(
        object({
          atMs: NUMBER,
          phase: STRING,
          ...each(["controllable", "loadsOnDemand", "hasList"], BOOLEAN),
          memoryBytes: COUNT,
          models: list(ref("ConsoleVersion")),
        }),
      ),
    },
    "GET /console/internal/models/{name}/versions/{version}/config": {
      id: "consoleConfig",
      summary: "A model's configuration, without loading it",
      answer: json(ref("ModelConfig")),
    },
    "GET /console/internal/models/{name}/versions/{version}/use": {
      id: "consoleUse",
      summary: "The tasks that a model fits, its labels and its example",
      answer: json(
        object({
          tasks: list(STRING),
          ...each(["labels", "example"], list(list({}))),
          versions: list(COUNT),
        }),
      ),
    },
    "GET /console/internal/index": {
      id: "consoleIndex",
      summary: "Every model by namespace, with how its loads and workers have fared",
      answer: json(object({ atMs: NUMBER, models: list(ref("ConsoleModel")) })),
    },
    "GET /console/internal/models/{name}/dependents": {
      id: "consoleDependents",
      summary: "The ensembles that an unload would stop",
      answer: json(object({ names: list(STRING), hidden: COUNT })),
    },
    "GET /console/internal/models/{name}/failures": {
      id: "consoleFailures",
      summary: "A model's recent failures",
      answer: json(
        list(
          object({
            ...each(["version", "count", "atMs"], COUNT),
            ...each(["namespace", "code", "message", "requestId", "xRequestId"], STRING),
          }),
        ),
      ),
    },
  },
};
