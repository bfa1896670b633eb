import { relative } from "node:path";
import type { BackendDescriptor } from "../descriptor.ts";
import { LlamaBackend } from "./backend.ts";
import { completed, configProblems } from "./complete.ts";
import { findModelFiles, MODEL_FILE } from "./files.ts";
import { GGUF } from "./gguf-models.ts";

export const LLAMA: BackendDescriptor = {
  name: "llama",
  formats: [{ filename: MODEL_FILE, pattern: GGUF }],
  placesItself: true,
  givesWay: true,
  loneFile: {},
  create: (parts) => new LlamaBackend(parts),
  filesRead: async (source) => (await findModelFiles(source)).map((path) => relative(source.directory, path)),
  async check(source, findings) {
    await findings.attempt("default_model_filename", () => findModelFiles(source));
    const config = completed(source.config);
    findings.add(configProblems(config));
    return { config, isOpen: false };
  },
};
