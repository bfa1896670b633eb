// Resizes as Pillow and torchvision do, which is what the models were trained on. sharp's resizing gives other
// pixels, and makes all of a thin picture when only its centre is wanted.
import type { Picture } from "./decoder.ts";

export interface Filter {
  readonly radius: number;
  weigh(distance: number): number;
}

/** Of one axis: the picture is scaled to `scaled` pixels, of which `length` are kept, from `start`. */
export interface Span {
  readonly scaled: number;
  readonly start: number;
  readonly length: number;
}

/** The source's pixels that make one of the result. */
interface Taps {
  readonly first: number;
  readonly weights: Float64Array;
}

export const FILTERS = new Map<string, Filter>([
  ["bilinear", { radius: 1, weigh: (x) => Math.max(1 - x, 0) }],
  ["bicubic", { radius: 2, weigh: cubic }],
  ["lanczos", { radius: 3, weigh: (x) => (x < 3 ? sinc(x) * sinc(x / 3) : 0) }],
  ["nearest", { radius: 0, weigh: () => 1 }],
]);

/** What a span has outside the scaled picture is black. */
export function resize(picture: Picture, across: Span, down: Span, filter: Filter): Picture {
  const columns = tapsOf(picture.width, across, filter);
  const rows = tapsOf(picture.height, down, filter);
  const used = rows.filter(({ weights }) => weights.length > 0);
  const top = Math.min(...used.map(({ first }) => first));
  const bottom = Math.max(...used.map(({ first, weights }) => first + weights.length));
  const stride = 3 * across.length;

  // Each pass rounds to bytes, as theirs do.
  const narrow = new Uint8ClampedArray((bottom - top) * stride);
  for (let y = top; y < bottom; y++) {
    for (let x = 0; x < columns.length; x++) {
      const { first, weights } = columns[x] as Taps;
      blend(picture.data, 3 * (y * picture.width + first), 3, weights, narrow, (y - top) * stride + 3 * x);
    }
  }
  const result = new Uint8ClampedArray(down.length * stride);
  const source = new Uint8Array(narrow.buffer);
  for (const [y, { first, weights }] of rows.entries()) {
    for (let at = 0; at < stride; at += 3)
      blend(source, (first - top) * stride + at, stride, weights, result, y * stride + at);
  }
  return { width: across.length, height: down.length, data: new Uint8Array(result.buffer) };
}

function blend(
  source: Uint8Array,
  from: number,
  step: number,
  weights: Float64Array,
  target: Uint8ClampedArray,
  to: number,
): void {
  // A tie is rounded up, and the array would round it to the even.
  let red = 1e-6;
  let green = 1e-6;
  let blue = 1e-6;
  for (let tap = 0, at = from; tap < weights.length; tap++, at += step) {
    const weight = weights[tap] as number;
    red += weight * (source[at] as number);
    green += weight * (source[at + 1] as number);
    blue += weight * (source[at + 2] as number);
  }
  target[to] = red;
  target[to + 1] = green;
  target[to + 2] = blue;
}

function tapsOf(size: number, { scaled, start, length }: Span, { radius, weigh }: Filter): Taps[] {
  const scale = size / scaled;
  // When it shrinks, the filter widens to cover every pixel.
  const spread = Math.max(scale, 1);
  return Array.from({ length }, (_, index) => {
    if (start + index < 0 || start + index >= scaled) return { first: 0, weights: new Float64Array() };
    const centre = (start + index + 0.5) * scale;
    if (radius === 0) return { first: Math.floor(centre), weights: Float64Array.of(1) };
    const first = Math.max(Math.round(centre - radius * spread), 0);
    const weights = new Float64Array(Math.min(Math.round(centre + radius * spread), size) - first);
    let total = 0;
    for (let tap = 0; tap < weights.length; tap++) {
      weights[tap] = weigh(Math.abs(first + tap + 0.5 - centre) / spread);
      total += weights[tap] as number;
    }
    return { first, weights: weights.map((weight) => weight / total) };
  });
}

/** Catmull-Rom. */
function cubic(x: number): number {
  if (x < 1) return 1.5 * x ** 3 - 2.5 * x ** 2 + 1;
  return x < 2 ? -0.5 * x ** 3 + 2.5 * x ** 2 - 4 * x + 2 : 0;
}

function sinc(x: number): number {
  return x === 0 ? 1 : Math.sin(Math.PI * x) / (Math.PI * x);
}
