import {
  BOOLEAN,
  type Chapter,
  COUNT,
  each,
  json,
  list,
  NUMBER,
  noted,
  nullable,
  object,
  ref,
  STRING,
} from "./schema.ts";

export const TRAFFIC: Chapter = {
  tag: "Traffic",
  about: "Where a model's requests go if they name no version.",
  errorSchema: "Error",
  schemas: {
    Traffic: object({
      name: STRING,
      configured: noted(nullable(STRING), "What `despina.traffic` says."),
      override: noted(nullable(STRING), "What was set here. It counts in place of that."),
      override_survives_restart: noted(BOOLEAN, "Whether the server has a `--traffic-overrides-file`."),
      sticky_header: nullable(STRING),
      versions: noted(
        list(object({ version: STRING, percent: NUMBER })),
        "All that serve, with the shares in force.",
      ),
      shadow: nullable(ref("Shadow")),
    }),
    Shadow: object(
      {
        version: STRING,
        requests: object(each(["same", "different", "failed", "shed", "uncompared"], COUNT)),
        differences: noted(
          list(
            object(
              { what: STRING, count: COUNT, time: { ...STRING, format: "date-time" }, live_version: STRING },
              { request_id: STRING },
            ),
          ),
          "The latest, newest first. They hold no values.",
        ),
      },
      {
        reason: noted(STRING, "Why it gets no copies."),
        shortfall: noted(STRING, "How it misses a tolerance that is set on all requests together."),
      },
    ),
  },
  routes: {
    "GET /v2/models/{name}/traffic": {
      id: "traffic",
      summary: "Each version's share, and how the shadow compares",
      answer: json(ref("Traffic")),
    },
    "POST /v2/models/{name}/traffic": {
      id: "setTraffic",
      summary: "Override the split, with no load",
      details: "The override outlasts reloads, polls and unloads, until it is cleared.",
      request: json(object({ traffic: noted(STRING, "Such as `1:90,2:10`.") })),
      answer: json(ref("Traffic")),
    },
    "DELETE /v2/models/{name}/traffic": {
      id: "clearTraffic",
      summary: "Clear the override",
      details: "The answer is empty for a model that has not been loaded.",
      answer: json({ anyOf: [ref("Traffic"), object({})] }),
    },
  },
};
