import { join } from "node:path";
import { checkAnswersOnce } from "./answers-once.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { checkModelFile, isFile } from "./model-file.ts";
import { leavesFileOpen } from "./open-file.ts";

const FILES = ["model.joblib", "model.pkl"] as const;

/** Its code is a Python-based backend, in python/backends/sklearn. */
export const SKLEARN: BackendDescriptor = {
  name: "sklearn",
  formats: FILES.map((filename) => ({ filename, isDirectory: false })),
  defaultFile: leavesFileOpen,
  givesWay: true,
  loneFile: { extensions: [".joblib", ".pkl"] },
  async check(source, findings) {
    const { directory, version, config } = source;
    const [preferred, other] = FILES;
    const defaultModelFilename =
      config.defaultModelFilename ||
      ((await isFile(join(directory, String(version), other))) ? other : preferred);
    await checkModelFile({ ...source, config: { ...config, defaultModelFilename } }, findings);
    checkAnswersOnce(config, findings);
    return { config, isOpen: true }; // Reading a pickle runs its code.
  },
};
