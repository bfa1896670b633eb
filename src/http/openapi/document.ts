import { needOf } from "../../access/access.ts";
import type { Route } from "../routes/route.ts";
import { KSERVE } from "./kserve.ts";
import { OPENAI } from "./openai.ts";
import { CONSOLE, DESPINA } from "./own.ts";
import { type Chapter, type Content, type Description, json, ref, type Schemas, STRING } from "./schema.ts";
import { SLOW_REQUESTS } from "./slow-requests.ts";
import { HUGGING_FACE, RERANK } from "./tasks.ts";
import { TRAFFIC } from "./traffic.ts";
import { TRITON } from "./triton.ts";

export const CHAPTERS: readonly Chapter[] = [
  KSERVE,
  TRITON,
  OPENAI,
  RERANK,
  HUGGING_FACE,
  DESPINA,
  SLOW_REQUESTS,
  TRAFFIC,
  CONSOLE,
];

const FIELDS: Schemas = {
  id: STRING,
  name: STRING,
  repository: STRING,
  version: { ...STRING, pattern: "^\\d+$" },
};

/** The empty choice is for a server that has no keys. */
const SECURITY = {
  nothing: [],
  inference: [{ inferenceKey: [] }, { adminKey: [] }, {}],
  admin: [{ adminKey: [] }, {}],
};

/** Paths and rights come from the route table itself. Throws for a route that has no description. */
export function openApiDocument(routes: readonly Route[], version: string): object {
  const paths: Record<string, Record<string, object>> = {};
  for (const route of routes) {
    const key = `${route.method} ${route.path}`;
    const chapter = CHAPTERS.find((each) => key in each.routes);
    if (!chapter) throw new Error(`the route ${key} is missing from the OpenAPI document`);
    for (const { path, suffix } of variantsOf(route.path)) {
      const description = chapter.routes[key] as Description;
      const operation = operationOf(route, path, chapter, { ...description, id: description.id + suffix });
      paths[path] = { ...paths[path], [route.method.toLowerCase()]: operation };
    }
  }
  const bearer = (description: string): object => ({ type: "http", scheme: "bearer", description });
  return {
    openapi: "3.1.0",
    info: { title: "Despina", version, license: { name: "Apache-2.0", identifier: "Apache-2.0" } },
    servers: [{ url: "." }],
    tags: CHAPTERS.map(({ tag, about }) => ({ name: tag, description: about })),
    paths,
    components: {
      schemas: Object.assign({}, ...CHAPTERS.map(({ schemas }) => schemas)),
      securitySchemes: {
        inferenceKey: bearer("Allows inference, and reading metadata and statistics."),
        adminKey: bearer("Allows everything."),
      },
    },
  };
}

/** OpenAPI has no optional segments, so each makes two paths. `suffix` keeps their ids apart. */
function variantsOf(path: string, suffix = ""): { path: string; suffix: string }[] {
  const optional = /\[([^\]]*\{(\w)(\w*)\})\]/.exec(path);
  if (!optional) return [{ path, suffix }];
  const [whole, segment = "", initial = "", rest] = optional;
  return [
    ...variantsOf(path.replace(whole, ""), suffix),
    ...variantsOf(path.replace(whole, segment), `${suffix}By${initial.toUpperCase()}${rest}`),
  ];
}

function operationOf(route: Route, path: string, chapter: Chapter, description: Description): object {
  const { id, summary, details, request, optionalRequest, answer, error, headers = {} } = description;
  const fields = Array.from(path.matchAll(/\{(\w+)\}/g), ([, name = ""]) => name);
  return {
    operationId: id,
    summary,
    description: details,
    tags: [chapter.tag],
    "x-internal": chapter.internal,
    security: SECURITY[needOf(route)],
    parameters: [
      ...fields.map((name) => ({ name, in: "path", required: true, schema: FIELDS[name] })),
      ...Object.entries(headers).map(([name, schema]) => ({ name, in: "header", schema })),
    ],
    requestBody: request && { required: !optionalRequest, content: contentOf(request) },
    responses: {
      200: { description: "Success", content: answer && contentOf(answer) },
      default: {
        description: "An error, which names its cause",
        content: contentOf({ ...json(ref(chapter.errorSchema)), ...error }),
      },
    },
  };
}

function contentOf(content: Content): object {
  return Object.fromEntries(Object.entries(content).map(([type, schema]) => [type, { schema }]));
}
