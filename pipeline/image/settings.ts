// Reads the parameters of config.pbtxt.
import type { Decoding } from "./decoder.ts";
import { FILTERS, type Filter } from "./resize.ts";

export interface Size {
  readonly width: number;
  readonly height: number;
}

export interface Settings extends Decoding {
  /** A number is the shorter side, and keeps the proportions. */
  readonly resize: Size | number | undefined;
  readonly filter: Filter;
  readonly crop: Size | undefined;
  /** Where a crop starts if an odd number of pixels is left over: timm rounds to the even. */
  readonly cropsToEven: boolean;
  /** For each channel that the network takes: which of RGB it is, and the value for each byte. */
  readonly channels: readonly { readonly from: number; readonly values: Float32Array }[];
}

const WHOLE = "[1-9]\\d*";
const NUMBER = "-?\\d+(\\.\\d+)?(e-?\\d+)?";

export function readSettings(parameters: Readonly<Record<string, string>>): Settings {
  const read = (name: string, pattern: string, wanted: string): string => {
    const value = parameters[name]?.replaceAll(" ", "") ?? "";
    if (new RegExp(`^(${pattern})$`).test(value)) return value;
    throw new Error(`the parameter ${name} must be ${wanted}`);
  };
  const choose = (name: string, ...choices: string[]): string =>
    read(name, choices.join("|"), `one of ${choices.join(", ")}`);
  const triple = (name: string): number[] =>
    read(name, `${NUMBER},${NUMBER},${NUMBER}`, "three numbers, with commas").split(",").map(Number);

  const background = read("background", "none|#[0-9a-fA-F]{6}", "none, or a colour such as #ffffff");
  const resize = read("resize", `none|${WHOLE}(x${WHOLE})?`, "none, the shorter side, or WIDTHxHEIGHT");
  const rescale = Number(read("rescale", NUMBER, "a number"));
  const [mean, std] = [triple("mean"), triple("std")];
  return {
    maxPixels: Number(read("max_pixels", WHOLE, "a whole number above 0")),
    background: background === "none" ? undefined : background,
    resize: Number(resize) || sizeOf(resize),
    filter: FILTERS.get(choose("filter", ...FILTERS.keys())) as Filter,
    crop: sizeOf(read("crop", `none|${WHOLE}x${WHOLE}`, "none, or WIDTHxHEIGHT")),
    cropsToEven: choose("crop_rounding", "down", "even") === "even",
    channels: (choose("channels", "rgb", "bgr") === "rgb" ? [0, 1, 2] : [2, 1, 0]).map((from) => ({
      from,
      values: Float32Array.from(
        { length: 256 },
        (_, byte) => (byte * rescale - (mean[from] as number)) / (std[from] as number),
      ),
    })),
  };
}

function sizeOf(text: string): Size | undefined {
  const [width, height] = text.split("x").map(Number);
  return width && height ? { width, height } : undefined;
}
