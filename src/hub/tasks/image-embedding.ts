import { ensembleOf, type Interface, same } from "../ensemble.ts";
import type { HubFiles } from "../files.ts";
import { output } from "../folder.ts";
import { IMAGE, isTimm } from "../image.ts";
import { imageSteps, readImageModel } from "../onnx/image-model.ts";
import { imagePoolingStep } from "../onnx/image-pooling.ts";
import { TOKEN_INPUTS } from "../onnx/token-inputs.ts";
import { findBeside, openGraph } from "../onnx/weights.ts";
import { MODULES_FILE } from "../sentence-settings.ts";
import { imageStep } from "../transformers/image-step.ts";
import { EMBEDDING } from "./embedding.ts";
import type { Task } from "./task.ts";

const TAGS = ["image-feature-extraction", "zero-shot-image-classification"];
/** Models of texts have these too. */
const VAGUE_TAGS = ["", "feature-extraction"];
/** They put pictures and texts in one space. */
const TWO_SIDED = /^(clip|chinese_clip|altclip|metaclip_2|siglip2?)$/;
/** An export of such a model has its side of pictures in a file of its own. */
const VISION_GRAPH = "onnx/vision_model.onnx";

export const IMAGE_EMBEDDING: Task = {
  name: "image-embedding",

  detect({ paths, tag, architecture, config }) {
    if (TAGS.includes(tag)) return true;
    if (isTimm(config)) return [...VAGUE_TAGS, "image-classification"].includes(tag);
    if (!VAGUE_TAGS.includes(tag) || paths.includes(MODULES_FILE)) return false;
    const takesPictures =
      config.num_channels !== undefined ||
      config.image_size !== undefined ||
      TWO_SIDED.test(String(config.model_type));
    return takesPictures && /^$|Model$|VisionModelWithProjection$|ForPreTraining$/.test(architecture);
  },

  async fromOnnx(source, graph) {
    const { files, choices } = source;
    const hasSides = !choices.onnxFile && files.paths.includes(VISION_GRAPH);
    if (!choices.task && !hasSides && (await takesOnlyTokens(files, graph)))
      return EMBEDDING.fromOnnx(source, graph);
    const model = await readImageModel(source, hasSides ? VISION_GRAPH : graph);
    const { step, reads, width } = imagePoolingStep(source, model.graph);
    return ensembleOf(source, interfaceOf(width), [...imageSteps(model, reads), step]);
  },

  async fromSafetensors(source) {
    const step = await imageStep(source, {
      script: "image_embedding.py",
      declarations: [output("embedding", "FP32", [-1])],
      parameters: { normalize: false },
      outputs: same("embedding"),
    });
    return ensembleOf(source, interfaceOf(-1), [step]);
  },
};

/** An export of the side of texts keeps the whole model's config.json. */
async function takesOnlyTokens(files: HubFiles, path: string): Promise<boolean> {
  if (!files.paths.includes(findBeside(files, path, "tokenizer.json"))) return false;
  const { graph } = await openGraph(files, path);
  return graph.inputs.every(({ name, optional }) => optional || TOKEN_INPUTS.includes(name));
}

function interfaceOf(width: number): Interface {
  return { declarations: [IMAGE, output("embedding", "FP32", [width])] };
}
