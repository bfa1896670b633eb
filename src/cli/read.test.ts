import assert from "node:assert/strict";
import { test } from "node:test";
import fc from "fast-check";
import { rowsOf } from "./flag.ts";
import { parseCommandLine, TOPICS, UsageError } from "./parse.ts";
import { REPOSITORY, refusal, serve } from "./testing/serve.ts";

test("booleans have Triton's spellings, in any case", () => {
  for (const word of ["true", "True", "ON", "1"])
    assert.equal(serve("--allow-client-shm", word).options.allowClientShm, true);
  for (const word of ["false", "FALSE", "off", "0"])
    assert.equal(serve("--exit-on-error", word).options.exitOnError, false);
  assert.match(
    refusal("--exit-on-error=no"),
    /^--exit-on-error: expected one of 0, 1, true, false, on, off, got 'no'/,
  );
});

test("a boolean by itself is true, and so is --log-verbose", () => {
  const { options } = serve("--allow-client-shm", "--log-verbose", "--model-namespacing");
  assert.deepEqual([options.allowClientShm, options.log.verboseLevel, options.namespacing], [true, 1, true]);
});

test("a flag that takes no value refuses one", () => {
  assert.match(refusal("--disable-auto-complete-config=false"), /takes no value/);
  assert.match(refusal("--disable-auto-complete-config", "false"), /unexpected argument 'false'/);
});

test("a missing value never swallows the next flag", () => {
  assert.equal(refusal("--http-port"), "--http-port needs a value: --http-port=PORT.");
  assert.match(refusal("--log-file", "--http-restricted-api=inference:key=x"), /--log-file needs a value/);
});

test("a value may hold dashes and equals signs", () => {
  assert.equal(serve("--id=--a=b").options.id, "--a=b");
  assert.equal(serve("--trace-count=5", "--trace-count", "-1").options.trace.count, -1);
});

test("a number is the whole value, and within its range", () => {
  for (const text of ["9000", "+9000", "9000.0", "9000\r"])
    assert.equal(serve("--http-port", text).options.http?.port, 9000);
  for (const text of ["", "90x", "1.5", "1e3", "0x50", "-1", "65536"]) {
    assert.match(refusal("--http-port", text), /^--http-port: expected a whole number from 0 to 65535/);
  }
  assert.match(refusal("--http-max-input-size=64MB"), /got '64MB'/);
  assert.equal(
    serve("--http-max-input-size=9223372036854775807").options.http?.maxInputBytes,
    Number.MAX_SAFE_INTEGER,
  );
});

test("the last use wins, and only it is judged", () => {
  assert.equal(serve("--http-port=1", "--http-po", "2").options.http?.port, 2);
  assert.equal(serve("--trace-config=rate=1", "--trace-config=rate=2").options.trace.rate, 2);
  assert.deepEqual(serve("--allow-sagemaker=true", "--allow-sagemaker=false").notices, []);
  assert.equal(serve("--http-thread-count=1", "--http-thread-count=2").notices.length, 1);
});

test("a prefix stands for the one flag that it fits", () => {
  assert.deepEqual(serve("--model-repo=more").options.repositories, ["models", "more"]);
  assert.equal(refusal("--drain=5"), "unknown flag '--drain'. Did you mean --drain-timeout-secs?");
  assert.equal(refusal("--exit=1"), "--exit is ambiguous: it could be --exit-on-error, --exit-timeout-secs.");
});

test("a whole name wins over the longer names that it begins", () => {
  assert.equal(serve("--rate-limit=execution_count").options.rateLimit.enabled, true);
});

test("a flag that Despina adds does not spoil a prefix that Triton accepts", () => {
  assert.equal(serve("--model-load-t=2").options.loadConcurrency, 2);
  assert.equal(serve("--d").options.autoComplete, false);
});

test("a typo gets the flag or setting that was meant", () => {
  for (const [typed, meant] of [
    ["--model-repositry=x", "--model-repository"],
    ["--model_repository=x", "--model-repository"],
    ["-model-repository=x", "--model-repository"],
    ["--HTTP-PORT=1", "--http-port"],
    ["--htpp-port=1", "--http-port"],
    ["--verbose", "--log-verbose"],
    ["--metrics-config=summary_latency=true", "--metrics-config=summary_latencies"],
    ["--trace-config=file=x", "--trace-config=triton,file"],
    ["--trace-config=triton,rate=1", "--trace-config=rate"],
    ["--cache-config=size=1", "--cache-config=local,size"],
  ] as const) {
    assert.ok(refusal(typed).endsWith(` Did you mean ${meant}?`), refusal(typed));
  }
  assert.equal(refusal("--zebra"), "unknown flag '--zebra'. Run despina --help for the list of flags.");
  assert.match(
    refusal("--cache-config=zebra,stripes=1"),
    /unknown setting 'zebra,stripes'. The settings are local,size/,
  );
});

test("there are no positional arguments", () => {
  assert.match(refusal("more"), /^unexpected argument 'more'/);
  assert.match(refusal("--", "--id=x"), /^unexpected argument/);
  assert.deepEqual(serve("--"), serve());
});

test("a setting has a key and a value", () => {
  for (const text of ["", "rate", "rate=", "=1", ",rate=1", "triton,=1"]) {
    assert.match(refusal("--trace-config", text), /^--trace-config: expected \[MODE,\]KEY=VALUE/);
  }
  assert.equal(serve("--trace-config=Triton,file=a,b=c").options.trace.file, "a,b=c");
});

test("any command line is either read or answered with a UsageError", () => {
  const names = TOPICS.flatMap(rowsOf).map(({ usage }) => usage.replace(/=[^=]*$/, ""));
  const pieces = fc.constantFrom(...":,=-*[]\\( 01a", "true", "health", "constructor", "__proto__");
  const value = fc.oneof(fc.string(), fc.string({ unit: pieces }));
  const flag = fc.tuple(fc.constantFrom(...names), value).map((parts) => parts.join("="));
  const property = fc.property(fc.array(fc.oneof(flag, value), { maxLength: 2 }), (flags) => {
    try {
      assert.ok(parseCommandLine([REPOSITORY, ...flags]).action);
    } catch (error) {
      if (!(error instanceof UsageError)) throw error;
    }
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
