import { BACKENDS, backendNamed } from "../../backends/table.ts";
import { withDefaults } from "../defaults.ts";
import { ignoredSettings } from "../ignored.ts";
import { withInstanceGroups } from "../instances.ts";
import { readConfig } from "../read.ts";
import { validateConfig } from "../validate.ts";

export function parse(text) {
  return readConfig(Buffer.from(text), "config.pbtxt");
}

/** With its defaults, for a model whose version folder holds these files. A name ending in / is a folder. */
export function filled(text, files = ["model.py"], name = "m") {
  const versionEntries = files.map((file) => ({
    name: file.replace(/\/$/, ""),
    isDirectory: file.endsWith("/"),
  }));
  return withDefaults(parse(text), { name, versionEntries }, BACKENDS);
}

export const withGroups = (config, devices) =>
  withInstanceGroups(config, backendNamed(config.backend), devices);

export const ignoredPaths = (config) =>
  ignoredSettings(config, backendNamed(config.backend)).map(({ path }) => path);

/** As a scheduler receives it. */
export function validated(text, name = "m") {
  const config = filled(text, ["model.py"], name);
  validateConfig(config);
  return config;
}

export function tensorSpec(side, name, fields = "dims: -1") {
  return `${side} { name: "${name}" data_type: TYPE_INT32 ${fields} }\n`;
}

export const X_TO_Y = tensorSpec("input", "X") + tensorSpec("output", "Y");

/** A string in place of a map stands for the tensor X or Y. */
export function step(model, inputs, outputs, fields = "") {
  const map = (field, pairs) =>
    Object.entries(pairs).map(([key, value]) => `${field} { key: "${key}" value: "${value}" }`);
  const entries = [
    ...map("input_map", typeof inputs === "string" ? { X: inputs } : inputs),
    ...map("output_map", typeof outputs === "string" ? { Y: outputs } : outputs),
  ];
  return `step { model_name: "${model}" model_version: -1 ${entries.join(" ")} ${fields} }\n`;
}

export function ensemble(steps, rest = X_TO_Y) {
  return `platform: "ensemble" ${rest} ensemble_scheduling { ${steps.join(" ")} }`;
}
