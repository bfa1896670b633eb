import assert from "node:assert/strict";
import { test } from "node:test";
import { parseCommandLine } from "../parse.ts";

const parse = (line) => parseCommandLine(line.split(" "));

test("a boolean flag before the target takes only a boolean", () => {
  for (const [line, strict] of [
    ["serve --strict-outputs m.py", true],
    ["serve --strict-outputs off m.py", false],
    ["serve --strict-outputs --http-port 1 -- m.py", true],
  ]) {
    const { target, options } = parse(line);
    assert.deepEqual([target, options.strictOutputs], ["m.py", strict]);
  }
});

test("serve listens on loopback, but where it is told otherwise", () => {
  const addresses = ({ options }) =>
    [options.http, options.grpc, options.metricsListener].map((at) => at.address);
  assert.deepEqual(addresses(parse("serve m")), ["127.0.0.1", "127.0.0.1", "127.0.0.1"]);
  assert.deepEqual(addresses(parse("serve m --http-address=::")), ["::", "127.0.0.1", "::"]);
});

test("--watch outlives a broken start unless told to exit", () => {
  assert.equal(parse("serve m --watch").options.exitOnError, false);
  assert.equal(parse("serve m --watch --exit-on-error").options.exitOnError, true);
});

test("each command has its own help, and check takes several folders", () => {
  for (const name of ["serve", "pull", "check", "cache"]) {
    assert.deepEqual(parse(`help ${name}`), parse(`${name} --help`));
    assert.match(parse(`${name} --help`).text, new RegExp(`^Usage: despina ${name} `));
  }
  const { directories, json } = parse("check a --json b");
  assert.deepEqual([directories, json], [["a", "b"], true]);
});

test("a wrong line says what is wrong", () => {
  for (const [line, message] of [
    ["serve", /TARGET is missing/],
    ["serve a b", /unexpected argument 'b'/],
    ["serve a --wacth", /--watch/],
    ["serve a --watch --model-control-mode=poll", /Give one of them/],
    ["pull hf:a/b", /DIR is missing/],
    ["pull hf:a/b c --name=../d", /--name: expected letters/],
    ["cache prun", /Did you mean despina cache prune\?/],
    ["cache --all", /are for despina cache prune/],
    ["cache prune a --all", /Give it alone/],
    ["cache prune --older-than=30", /such as 30d/],
    ["serv a", /Did you mean despina serve\?/],
    ["run model.py", /The commands are serve, pull, check/],
    ["version", /Did you mean despina --version\?/],
    ["serve a --wat", /Did you mean --watch\?/],
    ["serve a --host 0.0.0.0", /Did you mean --http-address\?/],
    ["model.py", /run despina serve model.py/],
  ]) {
    assert.throws(() => parse(line), message);
  }
});
