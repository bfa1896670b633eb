import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { test } from "node:test";
import { FakeClock } from "../../base/testing/fake-clock.ts";
import { MemoryLog } from "../../base/testing/memory-log.ts";
import { DEFAULT_TRACE_OPTIONS } from "../options.ts";
import { Tracer } from "../tracer.ts";

test("OpenTelemetry's libraries are loaded only in its mode", async () => {
  const parts = { clock: new FakeClock(), log: new MemoryLog(), modelExists: () => true };
  const { cache } = createRequire(import.meta.url);
  const areLoaded = () => Object.keys(cache).some((path) => path.includes("@opentelemetry"));
  await using _plain = await Tracer.start(DEFAULT_TRACE_OPTIONS, parts);
  assert.equal(areLoaded(), false);

  const openTelemetry = { url: "http://127.0.0.1:0/v1/traces", resource: {} }; // Nothing is traced, or sent.
  await using _exporting = await Tracer.start({ ...DEFAULT_TRACE_OPTIONS, openTelemetry }, parts);
  assert.equal(areLoaded(), true);
});
