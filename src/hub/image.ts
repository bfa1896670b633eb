/** What the tasks on pictures share. */
import type { JsonFields } from "./files.ts";
import { input, type Parameters } from "./folder.ts";

export const IMAGE = input("image", "STRING");

/** The second is that of a model that also takes text. */
export const PROCESSOR_FILES = ["preprocessor_config.json", "processor_config.json"] as const;

/** Parameters of the step that decodes. transformers' pipelines drop alpha, so there is no background. */
export const DECODING: Parameters = { max_pixels: 8192 * 8192, background: "none" };

export function isTimm(config: JsonFields): boolean {
  return config.pretrained_cfg !== undefined;
}
