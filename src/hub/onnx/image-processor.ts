/** Translates the settings of transformers' image processors, and timm's, for the step in pipeline/image. */
import { invalid, quote, type StatusError } from "../../base/status.ts";
import { fieldsOf, type JsonFields } from "../files.ts";
import type { Parameters } from "../folder.ts";
import { OTHER_WEIGHTS } from "./weights.ts";

export interface Size {
  readonly width: number;
  readonly height: number;
}

export interface Processing {
  readonly parameters: Parameters;
  /** What every picture becomes, unless that depends on the picture. */
  readonly size: Size | undefined;
}

type Refuse = (name: string) => StatusError;

/** By Pillow's number. */
const FILTERS = ["nearest", "lanczos", "bilinear", "bicubic"];
const BILINEAR = 2;
/** From this size on, ConvNeXt's processor stretches a picture and crops nothing. */
const CONVNEXT_STRETCHES_FROM = 384;

const USUAL = {
  do_resize: true,
  size: 224,
  default_to_square: true,
  resample: 3,
  do_center_crop: false,
  crop_size: 224,
  do_rescale: true,
  rescale_factor: 1 / 255,
  do_normalize: true,
  image_mean: 0.5,
  image_std: 0.5,
};
const BY_EDGE = { default_to_square: false, do_center_crop: true };
const IMAGENET = { image_mean: [0.485, 0.456, 0.406], image_std: [0.229, 0.224, 0.225] };
const CLIP = {
  ...BY_EDGE,
  image_mean: [0.48145466, 0.4578275, 0.40821073],
  image_std: [0.26862954, 0.26130258, 0.27577711],
};
const MOBILENET = { ...BY_EDGE, size: 256, resample: BILINEAR };

/** The processors that are followed, with what they do where the file is silent. */
const DEFAULTS = new Map<string, JsonFields>([
  ["Beit", {}],
  ["Bit", CLIP],
  ["ChineseCLIP", CLIP],
  ["CLIP", CLIP],
  ["ConvNext", { size: 384, default_to_square: false, crop_pct: 0.875 }],
  ["DeiT", { size: 256, do_center_crop: true }],
  ["DINOv3ViT", { ...IMAGENET, resample: BILINEAR }],
  ["MobileNetV1", MOBILENET],
  ["MobileNetV2", MOBILENET],
  ["MobileViT", { ...BY_EDGE, crop_size: 256, do_normalize: false, do_flip_channel_order: true }],
  ["Segformer", { ...IMAGENET, size: 512, resample: BILINEAR }],
  ["Siglip", { size: { height: 224, width: 224 }, default_to_square: false }],
  ["ViT", { resample: BILINEAR }],
]);
/** Switches that are followed, or that leave a picture as it is. */
const KNOWN_SWITCH = /^do_(resize|center_crop|rescale|normalize|convert_rgb|reduce_labels)$/;

/** `file` is a preprocessor_config.json. The oldest name no processor, and then `modelType` does. */
export function followProcessor(label: string, file: JsonFields, modelType: string): Processing {
  const named = String(file.image_processor_type ?? file.feature_extractor_type ?? modelType);
  const stem = named.replace(/(ImageProcessor(Fast|Pil)?|FeatureExtractor)$/, "");
  const [kind, defaults] = [...DEFAULTS].find(([name]) => name.toLowerCase() === stem.toLowerCase()) ?? [];
  if (!defaults)
    throw invalid(`${label} has the image processor ${quote(named)}, which needs Python. ${OTHER_WEIGHTS}`);
  const stated = Object.entries(file).filter(([, value]) => value !== null);
  const settings: JsonFields = { ...USUAL, ...defaults, ...Object.fromEntries(stated) };
  const refuse = refuserOf(label, settings);
  const odd = stated.find(
    ([name, value]) => value && name.startsWith("do_") && !KNOWN_SWITCH.test(name) && !(name in defaults),
  );
  if (odd) throw refuse(odd[0]);

  let resize = settings.do_resize ? sizeIn(settings, "size", !settings.default_to_square, refuse) : undefined;
  let crop = settings.do_center_crop ? sizeIn(settings, "crop_size", false, refuse) : undefined;
  if (typeof crop === "number") throw refuse("crop_size");
  if (kind === "ConvNext" && resize) {
    if (typeof resize !== "number") throw refuse("size");
    if (crop) throw refuse("do_center_crop");
    const square = { width: resize, height: resize };
    if (resize >= CONVNEXT_STRETCHES_FROM) resize = square;
    else [resize, crop] = [Math.floor(resize / positiveIn(settings, "crop_pct", refuse)), square];
  }
  const filter = FILTERS[Number(settings.resample)];
  if (!filter) throw refuse("resample");
  return processingOf(resize, crop, {
    filter,
    crop_rounding: "down",
    rescale: settings.do_rescale ? positiveIn(settings, "rescale_factor", refuse) : 1,
    mean: settings.do_normalize ? tripleIn(settings, "image_mean", refuse) : "0,0,0",
    std: settings.do_normalize ? tripleIn(settings, "image_std", refuse) : "1,1,1",
    channels: settings.do_flip_channel_order ? "bgr" : "rgb",
  });
}

/** `stated` is the `pretrained_cfg` of a config.json. */
export function followTimm(label: string, stated: JsonFields): Processing {
  const settings: JsonFields = { crop_mode: "center", crop_pct: 0.875, interpolation: "bicubic", ...stated };
  const refuse = refuserOf(label, settings);
  const [channels, side, other] = [settings.input_size].flat();
  if (channels !== 3 || !isSide(side) || side !== other) throw refuse("input_size");
  if (settings.crop_mode !== "center" && settings.crop_mode !== "squash") throw refuse("crop_mode");
  const filter = FILTERS.find((name) => name === settings.interpolation);
  if (!filter) throw refuse("interpolation");
  const edge = Math.floor(side / positiveIn(settings, "crop_pct", refuse));
  const resize = settings.crop_mode === "squash" ? { width: edge, height: edge } : edge;
  const crop = { width: side, height: side };
  return processingOf(resize, crop, {
    filter,
    crop_rounding: "even",
    rescale: USUAL.rescale_factor,
    mean: tripleIn(settings, "mean", refuse),
    std: tripleIn(settings, "std", refuse),
    channels: "rgb",
  });
}

function processingOf(
  resize: Size | number | undefined,
  crop: Size | undefined,
  rest: Parameters,
): Processing {
  const text = (size: Size | number | undefined): string | number =>
    typeof size === "object" ? `${size.width}x${size.height}` : (size ?? "none");
  return {
    parameters: { resize: text(resize), crop: text(crop), ...rest },
    size: crop ?? (typeof resize === "object" ? resize : undefined),
  };
}

function refuserOf(label: string, settings: JsonFields): Refuse {
  return (name) =>
    invalid(
      `the image processor of ${label} has ${quote(name)} set to ${JSON.stringify(settings[name])}, ` +
        `which needs Python. ${OTHER_WEIGHTS}`,
    );
}

/** A number that it returns is the shorter side. */
function sizeIn(settings: JsonFields, name: string, meansEdge: boolean, refuse: Refuse): Size | number {
  const value = settings[name];
  if (isSide(value)) return meansEdge ? value : { width: value, height: value };
  const sides = Array.isArray(value) ? { height: value[0], width: value[1] } : fieldsOf(value);
  const { width, height, shortest_edge: edge }: JsonFields = sides;
  const count = Object.values(sides).filter((side) => side !== null).length;
  if (count === 1 && isSide(edge)) return edge;
  if (count === 2 && isSide(width) && isSide(height)) return { width, height };
  throw refuse(name);
}

function isSide(value: unknown): value is number {
  return Number.isInteger(value) && Number(value) > 0;
}

function positiveIn(settings: JsonFields, name: string, refuse: Refuse): number {
  const value = settings[name];
  if (typeof value === "number" && value > 0) return value;
  throw refuse(name);
}

function tripleIn(settings: JsonFields, name: string, refuse: Refuse): string {
  const given = [settings[name]].flat();
  const values = given.length === 1 ? [...given, ...given, ...given] : given;
  if (values.length === 3 && values.every(Number.isFinite)) return values.join(",");
  throw refuse(name);
}
