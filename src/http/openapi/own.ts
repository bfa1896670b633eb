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
      ...each(["name", "backend"], STRING),
      ...each(["version", "successes", "failures", "batches", "batchRows", "queued", "restarts"], COUNT),
      ready: BOOLEAN,
      latencyUs: nullable(object(each(["p50", "p90", "p99"], COUNT))),
      instances: list(
        object({ name: STRING, device: STRING, pid: nullable(COUNT), memoryBytes: nullable(COUNT) }),
      ),
      steps: list(object({ version: COUNT, calls: COUNT, totalUs: NUMBER })),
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
          controllable: BOOLEAN,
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
    "GET /console/internal/models/{name}/failures": {
      id: "consoleFailures",
      summary: "A model's recent failures",
      answer: json(
        list(
          object({
            ...each(["version", "count", "atMs"], COUNT),
            ...each(["code", "message", "requestId", "xRequestId"], STRING),
          }),
        ),
      ),
    },
  },
};
