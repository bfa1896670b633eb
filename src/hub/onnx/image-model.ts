import type { Graph, GraphTensorSpec } from "../../backends/onnx/graph.ts";
import { invalid, quote } from "../../base/status.ts";
import { type Step, same } from "../ensemble.ts";
import { fieldsOf, type HubFiles, readJson } from "../files.ts";
import { input, lines, output, parameterLines } from "../folder.ts";
import { DECODING, IMAGE, isTimm, PROCESSOR_FILES } from "../image.ts";
import type { Source } from "../source.ts";
import { followProcessor, followTimm, type Processing } from "./image-processor.ts";
import { dimsOf, graphStep, specFile, templates } from "./steps.ts";
import { findBeside, OTHER_WEIGHTS, openGraph, type Weights } from "./weights.ts";

/** An ONNX graph that takes pixels, with how to make them. */
export interface ImageModel {
  readonly weights: Weights;
  readonly graph: Graph;
  readonly pixels: GraphTensorSpec;
  readonly processing: Processing;
}

/** The network's memory grows with the pixels in a batch. */
const MAX_PIXELS_IN_BATCH = 16 * 224 * 224;
const MAX_BATCH_SIZE = 32;

export async function readImageModel(source: Source, path: string): Promise<ImageModel> {
  const processing = await readProcessing(source, path);
  const { graph, weights } = await openGraph(source.files, path);
  return { weights, graph, pixels: pixelInput(graph, processing, source.files), processing };
}

/** From the ensemble's `image` to what the graph `gives`. */
export function imageSteps({ weights, pixels, processing }: ImageModel, gives: GraphTensorSpec): Step[] {
  const { parameters, size } = processing;
  const folder = {
    "config.pbtxt": lines(
      'backend: "typescript"',
      "max_batch_size: 1",
      IMAGE,
      output("pixel_values", `${pixels.datatype}`, [-1, -1, -1]),
      "dynamic_batching { }",
      ...parameterLines({ ...DECODING, ...parameters }),
    ),
    ...templates("image", ["model", "decoder", "resize", "settings", "upload"]),
    "1/graph.ts": specFile("takes", "PIXELS", pixels),
  };
  const takesBatches = size && pixels.shape?.[0] !== 1;
  const fitting = takesBatches ? Math.floor(MAX_PIXELS_IN_BATCH / size.width / size.height) : 1;
  return [
    { role: "image", folder, inputs: same("image"), outputs: same("pixel_values") },
    graphStep({
      weights,
      maxBatchSize: Math.max(Math.min(fitting, MAX_BATCH_SIZE), 1),
      declarations: [input(pixels.name, `${pixels.datatype}`, dimsOf(pixels))],
      inputs: { [pixels.name]: "pixel_values" },
      gives,
      more: [],
    }),
  ];
}

async function readProcessing({ files, config }: Source, graph: string): Promise<Processing> {
  if (isTimm(config)) return followTimm(files.label, fieldsOf(config.pretrained_cfg));
  const [own = {}, shared = {}] = await Promise.all(
    PROCESSOR_FILES.map((name) => readJson(files, findBeside(files, graph, name))),
  );
  const file = fieldsOf(shared.image_processor ?? own);
  if (Object.keys(file).length > 0) return followProcessor(files.label, file, String(config.model_type));
  throw invalid(
    `${files.label} has no ${PROCESSOR_FILES[0]}, which says how to prepare a picture. Check --task.`,
  );
}

function pixelInput({ inputs }: Graph, { size }: Processing, { label }: HubFiles): GraphTensorSpec {
  const required = inputs.filter(({ optional }) => !optional);
  const [pixels] = required;
  const isFloat = pixels?.datatype === "FP32" || pixels?.datatype === "FP16";
  if (required.length !== 1 || !isFloat || pixels.shape?.length !== 4) {
    const names = required.map(({ name }) => quote(name)).join(", ");
    throw invalid(
      `the ONNX file of ${label} takes ${names}, and not just a batch of pictures. Check --task and --onnx-file.`,
    );
  }
  const [batch = 0, ...dims] = pixels.shape;
  if (batch > 1) throw invalid(`the ONNX file of ${label} has a fixed batch size. ${OTHER_WEIGHTS}`);
  const made = [3, size?.height ?? -1, size?.width ?? -1];
  if (dims.some((side, axis) => side > 0 && side !== made[axis])) {
    throw invalid(
      `the ONNX file of ${label} takes pictures of [${dims}], but its processor makes [${made}]. ${OTHER_WEIGHTS}`,
    );
  }
  return pixels;
}
