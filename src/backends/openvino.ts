import { readFile } from "node:fs/promises";
import { extname, join } from "node:path";
import { quote } from "../base/status.ts";
import { checkAnswersOnce } from "./answers-once.ts";
import type { BackendDescriptor } from "./descriptor.ts";
import { checkModelFile, isFile } from "./model-file.ts";
import { ONNX } from "./onnx/descriptor.ts";
import { modelFiles, whenOurs } from "./python/own-files.ts";

/** The extension of the file of weights that goes with each kind of graph. */
const WEIGHTS: Readonly<Record<string, string>> = { ".xml": ".bin", ".pdmodel": ".pdiparams" };

/** Its code is a Python-based backend, in python/backends/openvino. */
export const OPENVINO: BackendDescriptor = {
  name: "openvino",
  formats: [{ filename: "model.xml" }],
  // So that `backend` is all that must change to try an ONNX model here.
  defaultFile: (_config, files) =>
    files.includes("model.onnx") && !files.includes("model.xml") ? "model.onnx" : undefined,
  cpuOnly: true,
  joinsBatches: true,
  loneFile: { companions: [".bin"], recognizes: isGraph, expected: "a model in OpenVINO's IR" },
  filesRead: whenOurs(async (source, abort) => {
    const file = join(String(source.version), source.config.defaultModelFilename);
    if (extname(file) === ".onnx") return ONNX.filesRead?.(source, abort, undefined);
    return [...(await modelFiles(source)), weightsOf(file) ?? file];
  }),
  async check(source, findings) {
    const { config } = source;
    checkAnswersOnce(config, findings);
    const isFolder = (await modelFiles(source)).length > 1;
    const file = isFolder ? undefined : await checkModelFile(source, findings);
    if (file?.endsWith(".xml")) {
      const text = await readFile(file, "utf8");
      const weights = weightsOf(file) ?? file;
      const error = (message: string): void => findings.error("default_model_filename", message);
      if (!NET.test(text))
        error(`${quote(file)} is no model in OpenVINO's IR. Write it with openvino.save_model.`);
      else if (text.includes('type="Const"') && !(await isFile(weights)))
        error(`unable to find ${quote(weights)}, which has the model's weights. Put it beside the graph.`);
    }
    return { config, isOpen: true };
  },
};

const NET = /<net[\s>]/;

async function isGraph(path: string): Promise<boolean> {
  return NET.test(await readFile(path, "utf8").catch(() => ""));
}

function weightsOf(file: string): string | undefined {
  const extension = WEIGHTS[extname(file)];
  return extension && file.slice(0, -extname(file).length) + extension;
}
