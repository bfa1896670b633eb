import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { product } from "../port.ts";
import type { Numbers } from "./output.ts";

/** Larger pictures are drawn smaller. */
const LONGEST_SIDE = 512;
/** With a shorter side, a tensor is more likely boxes or points. */
const SHORTEST_SIDE = 8;
const FORMATS: readonly [extension: string, start: RegExp][] = [
  ["png", /^\x89PNG/],
  ["jpg", /^\xff\xd8\xff/],
  ["gif", /^GIF8[79]a/],
  ["webp", /^RIFF.{4}WEBP/s],
];

export function pictureFormatOf(bytes: Uint8Array): string | undefined {
  const start = String.fromCharCode(...bytes.subarray(0, 12));
  return FORMATS.find(([, pattern]) => pattern.test(start))?.[0];
}

export function EncodedPicture({ blob, label }: { blob: Blob; label: string }): JSX.Element {
  const canvas = useRef<HTMLCanvasElement>(null);
  const [broken, setBroken] = useState<Blob | undefined>(undefined);
  useEffect(() => {
    let isWanted = true;
    function draw(bitmap: ImageBitmap): void {
      const scale = Math.min(1, LONGEST_SIDE / Math.max(bitmap.width, bitmap.height));
      const [width, height] = [Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale)];
      if (isWanted && canvas.current) {
        Object.assign(canvas.current, { width, height })
          .getContext("2d")
          ?.drawImage(bitmap, 0, 0, width, height);
      }
      bitmap.close();
    }
    createImageBitmap(blob).then(draw, () => setBroken(blob));
    return () => {
      isWanted = false;
    };
  }, [blob]);
  if (broken === blob) return <span class="note muted">This browser cannot draw it.</span>;
  return <canvas ref={canvas} class="picture" role="img" aria-label={label} width={0} height={0} />;
}

export interface PixelLayout {
  readonly pictures: number;
  readonly height: number;
  readonly width: number;
  readonly channels: number;
  readonly channelsFirst: boolean;
}

/** If the last axes are those of a picture. A lone [1, N, M] of floats is more likely a vector for each token. */
export function pixelLayoutOf({ shape, datatype }: Numbers): PixelLayout | undefined {
  if (shape.length < 3 || shape.length > 4 || datatype === "BOOL") return undefined;
  const [a, b, c] = shape.slice(-3) as [number, number, number];
  const pictures = product(shape.slice(0, -3));
  const isSure = shape.length === 4 || datatype === "UINT8";
  const isPicture = (channels: number, ...sides: number[]): boolean =>
    (channels === 3 || (isSure && (channels === 1 || channels === 4))) && Math.min(...sides) >= SHORTEST_SIDE;
  if (isPicture(c, a, b)) return { pictures, height: a, width: b, channels: c, channelsFirst: false };
  // Three texts' vectors for each token have the shape [3, N, M] too, and four heads' attention [1, 4, N, N].
  const isPlanar = isPicture(a, b, c) && a !== 4 && (isSure || b === c);
  return isPlanar ? { pictures, height: b, width: c, channels: a, channelsFirst: true } : undefined;
}

interface PixelsProps {
  readonly output: Numbers;
  readonly layout: PixelLayout;
  readonly index: number;
}

export function TensorPicture({ output, layout, index }: PixelsProps): JSX.Element {
  const canvas = useRef<HTMLCanvasElement>(null);
  const { image, black, white } = useMemo(() => pixelsOf({ output, layout, index }), [output, index]);
  useEffect(() => canvas.current?.getContext("2d")?.putImageData(image, 0, 0), [image]);
  return (
    <figure>
      <canvas
        ref={canvas}
        class="picture"
        role="img"
        aria-label={`${output.name} ${index}`}
        width={image.width}
        height={image.height}
      />
      <figcaption class="note muted">
        {layout.width} × {layout.height}, from {Number(black.toPrecision(3))} to{" "}
        {Number(white.toPrecision(3))}
      </figcaption>
    </figure>
  );
}

function pixelsOf({ output, layout, index }: PixelsProps): {
  image: ImageData;
  black: number;
  white: number;
} {
  const { height, width, channels, channelsFirst, pictures } = layout;
  const step = Math.ceil(Math.max(height, width) / (pictures > 1 ? LONGEST_SIDE / 2 : LONGEST_SIDE));
  const image = new ImageData(Math.ceil(width / step), Math.ceil(height / step));
  const values = new Float32Array(image.data.length);
  const start = index * height * width * channels;
  let [least, most, to] = [0, 0, 0];
  for (let y = 0; y < height; y += step) {
    for (let x = 0; x < width; x += step) {
      for (let band = 0; band < 4; band++, to++) {
        const channel = band < channels ? band : 0;
        const pixel = y * width + x;
        const value = output.numberAt(
          start + (channelsFirst ? channel * height * width + pixel : pixel * channels + channel),
        );
        values[to] = value;
        if (Number.isFinite(value)) [least, most] = [Math.min(least, value), Math.max(most, value)];
      }
    }
  }
  const isUnit = least >= 0 && most <= 1;
  const [black, white] = output.datatype === "UINT8" ? [0, 255] : isUnit ? [0, 1] : [least, most];
  for (let at = 0; at < values.length; at++) {
    image.data[at] =
      at % 4 === 3 && channels < 4 ? 255 : (255 * ((values[at] as number) - black)) / (white - black);
  }
  return { image, black, white };
}
