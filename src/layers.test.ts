import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { fileURLToPath } from "node:url";

/** A folder imports only from itself and from the rows above it. */
const ROWS = [
  ["base"],
  ["generated", "tensor", "metrics", "v8", "network"],
  ["compare"],
  ["config", "http2", "gpu", "grammar"],
  ["chat"],
  ["contract", "access"],
  ["worker", "api", "tracing", "recording"],
  ["limiter", "scheduling", "backends"],
  ["repository"],
  ["model"],
  ["lifecycle", "check", "flow"],
  ["service"],
  ["http", "grpc"],
  ["hub", "remote"],
  ["proxy", "server"],
  ["diff", "tune"],
  ["cli"],
  ["library"],
  ["index.ts"],
];

const SRC = fileURLToPath(new URL(".", import.meta.url));

const isTestCode = (file) => file.endsWith(".test.ts") || file.split("/").includes("testing");
const folderOf = (file) => file.split("/")[0];
const rowOf = (file) => ROWS.findIndex((row) => row.includes(folderOf(file)));

/** The relative paths that a source imports: statically or not, for values or for types. */
function specifiers(source) {
  return [...source.matchAll(/\b(?:from|import)\s*\(?\s*"(\.\.?\/[^"]+)"/g)].map((match) => match[1]);
}

function forbiddenImports(graph) {
  return [...graph].flatMap(([file, imports]) =>
    imports
      .filter(
        (target) =>
          isTestCode(target) || (folderOf(target) !== folderOf(file) && rowOf(target) >= rowOf(file)),
      )
      .map((target) => `${file} -> ${target}`),
  );
}

function cycles(graph) {
  const found = [];
  const done = new Set();
  function visit(file, path) {
    if (path.includes(file)) {
      found.push([...path.slice(path.indexOf(file)), file].join(" -> "));
    } else if (!done.has(file)) {
      for (const target of graph.get(file) ?? []) visit(target, [...path, file]);
      done.add(file);
    }
  }
  for (const file of graph.keys()) visit(file, []);
  return found;
}

const sources = new Map(
  readdirSync(SRC, { recursive: true, encoding: "utf8" })
    .filter((file) => file.endsWith(".ts") && !isTestCode(file))
    .map((file) => {
      const imports = specifiers(readFileSync(join(SRC, file), "utf8"));
      return [file, [...new Set(imports.map((target) => join(dirname(file), target)))]];
    }),
);

test("every source file is in a folder that has a row", () => {
  assert.ok(sources.size > 0);
  assert.deepEqual(
    [...sources.keys()].filter((file) => rowOf(file) < 0),
    [],
  );
});

test("a folder imports only from the rows above it, and never from test code", () => {
  assert.deepEqual(forbiddenImports(sources), []);
});

test("no file imports itself by way of others", () => {
  assert.deepEqual(cycles(sources), []);
});

test("the checks find each kind of import and each kind of breach", () => {
  const source = `import type {\n  A,\n} from "./a.ts"; import "../b.ts"; await import("./c.ts"); import "node:fs";`;
  assert.deepEqual(specifiers(source), ["./a.ts", "../b.ts", "./c.ts"]);

  const graph = new Map([
    ["http/a.ts", ["base/b.ts", "http/c.ts", "grpc/d.ts", "cli/e.ts", "base/testing/f.ts"]],
    ["http/c.ts", ["http/a.ts"]],
  ]);
  assert.deepEqual(forbiddenImports(graph), [
    "http/a.ts -> grpc/d.ts",
    "http/a.ts -> cli/e.ts",
    "http/a.ts -> base/testing/f.ts",
  ]);
  assert.deepEqual(cycles(graph), ["http/a.ts -> http/c.ts -> http/a.ts"]);
});
