import assert from "node:assert/strict";
import { test } from "node:test";
import { DEFAULT_LOG_OPTIONS, ServerLog } from "../base/server-log.ts";
import { logSettingsService } from "./logging.ts";

const DEFAULTS = {
  log_file: "",
  log_info: true,
  log_warning: true,
  log_error: true,
  log_verbose_level: 0,
  log_format: "default",
};

test("only the settings that are given change, and a client may send back what it got", () => {
  const log = new ServerLog(DEFAULT_LOG_OPTIONS);
  const service = logSettingsService(log);
  assert.deepEqual(service.update(service.get()), DEFAULTS);
  const changes = { log_warning: false, log_format: "ISO8601" };
  assert.deepEqual(service.update({ ...changes, log_verbose_level: 2n, log_info: null }), {
    ...DEFAULTS,
    ...changes,
    log_verbose_level: 2,
  });
  assert.equal(log.settings.warning, false);
});

test("one bad value changes nothing, and is named", () => {
  const service = logSettingsService(new ServerLog(DEFAULT_LOG_OPTIONS));
  for (const [name, value] of [
    ["log_verbose_level", -1],
    ["log_verbose_level", 0.5],
    ["log_verbose_level", "1"],
    ["log_info", "no"],
    ["log_format", "fancy"],
    ["log_inf", true],
  ]) {
    assert.throws(() => service.update({ log_error: false, [name]: value }), {
      code: "INVALID_ARG",
      message: new RegExp(`'${name}'`),
    });
  }
  assert.throws(() => service.update({ log_file: "chosen" }), { code: "UNSUPPORTED" });
  assert.deepEqual(service.get(), DEFAULTS);
});
