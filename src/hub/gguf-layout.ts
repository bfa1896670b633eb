import { basename } from "node:path";
import type { GgufModel } from "../backends/llama/gguf-models.ts";
import { OWN_PARAMETERS } from "../config/own-parameters.ts";
import { type Folder, lines, literal, originLine, parameterLines } from "./folder.ts";

/** The backend completes the configuration. The files keep their names, by which llama.cpp finds the parts. */
export function ggufFolder({ parts }: GgufModel, origin: string, isLinkedToCache: boolean): Folder {
  return {
    "config.pbtxt": lines(
      originLine(origin),
      'backend: "llama"',
      `default_model_filename: ${literal(basename(parts[0]))}`,
      // The cache's files never change, so a private copy would guard against nothing.
      ...(isLinkedToCache ? parameterLines({ [OWN_PARAMETERS.copyFiles]: false }) : []),
    ),
    ...Object.fromEntries(parts.map((path) => [`1/${basename(path)}`, { hub: path }])),
  };
}
