import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { test } from "node:test";
import { parseCommandLine, TOPICS } from "./parse.ts";
import { flagTables } from "./testing/flag-tables.ts";

function help(...argv: string[]) {
  const command = parseCommandLine(argv);
  assert.equal(command.action, "help");
  return command.text;
}

test("help and version need no repository", () => {
  assert.equal(help("-h"), help("--help"));
  assert.equal(help("--hel"), help("--help"));
  assert.deepEqual(parseCommandLine(["--version"]), { action: "version" });
});

test("help is given even when the rest of the line is wrong", () => {
  assert.match(help("--no-such-flag", "--http-port=x", "--help"), /^Usage: despina/);
});

test("help names every flag, those that work first", () => {
  const [working = "", others = ""] = help("--help").split("accepted and have no effect");
  for (const { name, status } of TOPICS.flatMap(({ flags }) => flags)) {
    assert.match(status === "works" ? working : others, new RegExp(` --${name}[=\\s]`));
  }
  assert.match(working, /^ {2}--http-port=PORT +The HTTP port; 0 is any free one. Default: 8000.$/m);
  assert.deepEqual(help("--help").match(/^.{111,}$/gm), null);
});

test("docs/reference/flags.md holds the table (UPDATE_DOCS=1 rewrites it)", () => {
  const path = new URL("../../docs/reference/flags.md", import.meta.url);
  const read = () => readFileSync(path, "utf8").replaceAll("\r\n", "\n");
  const [introduction] = read().split(`## ${TOPICS[0]?.title}\n`);
  const wanted = introduction + flagTables(TOPICS);
  if (process.env.UPDATE_DOCS) writeFileSync(path, wanted);
  assert.equal(read(), wanted);
});
