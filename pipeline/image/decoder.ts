// Decodes a picture's file to upright RGB, with the colours that Pillow gives transformers.
import { StatusError } from "despina";
import sharp from "sharp";

/** Rows of RGB bytes. */
export interface Picture {
  readonly width: number;
  readonly height: number;
  readonly data: Uint8Array;
}

export interface Decoding {
  readonly maxPixels: number;
  /** What lies behind transparent pixels. Without it they have the colour that the file holds. */
  readonly background: string | undefined;
}

/** By how their files start. */
const DECODED = /^(\xff\xd8\xff|\x89PNG|RIFF.{4}WEBP|GIF8|II[*+]\0|MM\0[*+])/s;
const REFUSED = new Map([
  ["AVIF", /^.{4}ftypavi[fs]/s],
  ["HEIC", /^.{4}ftyp(he[iv][cxms]|m[is]f1)/s],
  ["BMP", /^BM.{4}\0\0/s],
  ["PDF", /^%PDF/],
  ["PostScript", /^%!PS/],
  ["SVG", /^[^\0]*<svg/],
]);
const HEAD_BYTES = 516;
/** JPEG's own limit. Resizing costs memory by the side, however few the pixels. */
const MAX_SIDE = 65_535;

sharp.cache(false);
// libvips tells formats by its own rules, so it is held to the same ones.
sharp.block({ operation: ["VipsForeignLoad"] });
sharp.unblock({
  operation: ["Jpeg", "Png", "Webp", "Nsgif", "Tiff"].map((name) => `VipsForeignLoad${name}Buffer`),
});

export async function decode(file: Buffer, { maxPixels, background }: Decoding): Promise<Picture> {
  checkFormat(file.toString("latin1", 0, HEAD_BYTES));
  const image = sharp(file, { autoOrient: true, ignoreIcc: true, failOn: "error", limitInputPixels: false });
  const { width, height, space, depth } = await image.metadata().catch(damaged);
  const size = `the picture has ${width} x ${height} pixels`;
  if (width * height > maxPixels) {
    throw refusal(
      `${size}, and the limit is ${maxPixels} in all. Send a smaller one, or raise the parameter max_pixels.`,
    );
  }
  if (Math.max(width, height) > MAX_SIDE)
    throw refusal(`${size}, and the limit is ${MAX_SIDE} on a side. Send a smaller one.`);
  if (depth !== "uchar" && depth !== "ushort")
    throw refusal(
      "the picture has signed or 32-bit samples, whose range is unknown. Save it with 8 or 16 bits.",
    );
  if (space === "cmyk") image.pipelineColourspace("cmyk").toColourspace("cmyk");
  else if (background) image.flatten({ background });
  const { data, info } = await image.removeAlpha().raw().toBuffer({ resolveWithObject: true }).catch(damaged);
  return { width: info.width, height: info.height, data: space === "cmyk" ? fromCmyk(data) : data };
}

function checkFormat(head: string): void {
  if (DECODED.test(head)) return;
  const [name] = [...REFUSED].find(([, start]) => start.test(head)) ?? [];
  throw refusal(
    name
      ? `the file is ${name}, which is not decoded. Convert it to JPEG or PNG.`
      : "the file is not a picture. Send a JPEG, PNG, WebP, GIF or TIFF file.",
  );
}

/** By Pillow's formula, in place. libvips would go through a printer's profile, and give other colours. */
function fromCmyk(data: Uint8Array): Uint8Array {
  let to = 0;
  for (let from = 0; from < data.length; from += 4) {
    const light = (255 - (data[from + 3] as number)) / 255;
    for (let ink = 0; ink < 3; ink++) data[to++] = (255 - (data[from + ink] as number)) * light + 0.5;
  }
  return data.subarray(0, to);
}

function damaged({ message }: Error): never {
  const cause = message.split("\n")[0]?.replace(/[:.\s]+$/, "");
  throw refusal(`the picture is truncated or damaged: ${cause}. Send the whole file.`);
}

export function refusal(message: string): StatusError {
  return new StatusError("INVALID_ARG", message);
}
