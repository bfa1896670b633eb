// Turns a picture's file into what the network takes. Its settings are the parameters in config.pbtxt.
import { defineModel } from "despina";
import { decode, type Picture, refusal } from "./decoder.ts";
import { PIXELS } from "./graph.ts";
import { resize, type Span } from "./resize.ts";
import { readSettings, type Settings, type Size } from "./settings.ts";
import { fileIn } from "./upload.ts";

/** What the network may get of one picture, where the picture decides that. */
const MAX_KEPT_PIXELS = 2048 * 1024;

export default defineModel({
  inputs: { image: { datatype: "BYTES", dims: [1] } },
  outputs: { pixel_values: PIXELS },
  // So the network need not wait for a batch to be decoded, and one picture at a time is at its full size.
  maxBatchSize: 1,

  initialize: ({ parameters }) => readSettings(parameters),

  async execute({ image }, { state: settings }) {
    const picture = await decode(fileIn(image.data[0] as Uint8Array), settings);
    const { width, height, data } = fit(picture, settings);
    const area = width * height;
    const planes = new Float32Array(3 * area);
    for (const [channel, { from, values }] of settings.channels.entries()) {
      for (let at = 0; at < area; at++)
        planes[channel * area + at] = values[data[3 * at + from] as number] as number;
    }
    return { pixel_values: { shape: [1, 3, height, width], data: planes } };
  },
});

function fit(picture: Picture, settings: Settings): Picture {
  const scaled = scaledSize(picture, settings.resize);
  const kept = settings.crop ?? scaled;
  if (!settings.crop && typeof settings.resize !== "object" && kept.width * kept.height > MAX_KEPT_PIXELS) {
    throw refusal(
      `this model cannot take a picture of ${picture.width} x ${picture.height} pixels: ` +
        "its processor leaves it too large. Crop it, or scale it down.",
    );
  }
  const centre = (side: keyof Size): Span => {
    const half = (scaled[side] - kept[side]) / 2;
    const start = settings.cropsToEven && half % 1 !== 0 ? 2 * Math.round(half / 2) : Math.trunc(half);
    return { scaled: scaled[side], start, length: kept[side] };
  };
  return resize(picture, centre("width"), centre("height"), settings.filter);
}

function scaledSize({ width, height }: Size, wanted: Settings["resize"]): Size {
  if (typeof wanted !== "number") return wanted ?? { width, height };
  const scale = (side: number): number => Math.floor((wanted * side) / Math.min(width, height));
  return { width: scale(width), height: scale(height) };
}
