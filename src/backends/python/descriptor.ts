import { readFile } from "node:fs/promises";
import { quote } from "../../base/status.ts";
import { PYTHON_FILE } from "../../config/backend-traits.ts";
import type { BackendDescriptor } from "../descriptor.ts";
import { checkModelFile } from "../model-file.ts";
import { PythonBackend } from "./backend.ts";

export const PYTHON = {
  name: "python",
  formats: [{ filename: PYTHON_FILE }],
  loneFile: { sources: /\.py$|^requirements\.txt$/ },
  create: (parts) => new PythonBackend(parts),
  async check(source, findings) {
    const { config } = source;
    const file = await checkModelFile(source, findings);
    if (!file) return { config, isOpen: true };
    const code = await readFile(file, "utf8");
    const error = (message: string): void => findings.error("default_model_filename", message);
    if (!file.endsWith(".py"))
      error(`the file of a Python model must end with '.py'. Rename ${quote(file)}.`);
    else if (!/TritonPythonModel|import\s+\*/.test(code))
      error(`${quote(file)} has no class 'TritonPythonModel'. Give the model's class that name.`);
    return { config, isOpen: completesItself(code) };
  },
} satisfies BackendDescriptor;

/** A class that is imported, or that has a base, may do so from another file. */
export function completesItself(code: string): boolean {
  return code.includes("auto_complete_config") || !/^class TritonPythonModel\s*(\((object)?\))?:/m.test(code);
}
