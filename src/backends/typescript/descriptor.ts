import type { BackendDescriptor } from "../descriptor.ts";
import { checkModelFile } from "../model-file.ts";

export const TYPESCRIPT: BackendDescriptor = {
  name: "typescript",
  formats: ["model.ts", "model.mts", "model.js", "model.mjs"].map((filename) => ({ filename })),
  loneFile: { sources: /\.[cm]?[jt]sx?$/ },
  create: async (parts) => new (await import("./backend.ts")).TypeScriptBackend(parts),
  async check(source, findings) {
    await checkModelFile(source, findings);
    return { config: source.config, isOpen: true };
  },
};
