import type { BackendDescriptor } from "../descriptor.ts";
import { checkModelFile } from "../model-file.ts";
import { TypeScriptBackend } from "./backend.ts";

export const TYPESCRIPT: BackendDescriptor = {
  name: "typescript",
  formats: ["model.ts", "model.mts", "model.js", "model.mjs"].map((filename) => ({ filename })),
  loneFile: { sources: /\.[cm]?[jt]sx?$/ },
  create: (parts) => new TypeScriptBackend(parts),
  async check(source, findings) {
    await checkModelFile(source, findings);
    return { config: source.config, isOpen: true };
  },
};
