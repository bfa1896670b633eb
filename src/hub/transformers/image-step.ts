import { invalid } from "../../base/status.ts";
import { type Step, same } from "../ensemble.ts";
import { DECODING, IMAGE, isTimm, PROCESSOR_FILES } from "../image.ts";
import type { Source } from "../source.ts";
import { readCheckpoint, type Script, transformersStep } from "./step.ts";

/** Adds what all models of pictures take and need. */
export async function imageStep(source: Source, use: Script & Pick<Step, "outputs">): Promise<Step> {
  const { files, config } = source;
  const checkpoint = await readCheckpoint(source);
  if (!isTimm(config) && !PROCESSOR_FILES.some((name) => files.paths.includes(name))) {
    throw invalid(
      `${files.label} has no ${PROCESSOR_FILES[0]}, which says how to prepare a picture. Check --task.`,
    );
  }
  return transformersStep(checkpoint, {
    ...use,
    imports: ["image_file.py", "image_model.py", "uploads.py"],
    requirements: ["pillow>=11", "torchvision", ...(isTimm(config) ? ["timm>=1.0"] : [])],
    declarations: [IMAGE, ...use.declarations],
    parameters: { ...DECODING, ...use.parameters },
    inputs: same("image"),
  });
}
