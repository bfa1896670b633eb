/** What to try next, one coordinate at a time. In each list, the likeliest to win come first. */
import type { Settings } from "./settings.ts";

/** What may change in one model. */
export interface Space {
  readonly cores: number;
  readonly onGpu: boolean;
  readonly setsInstances: boolean;
  readonly setsThreads: boolean;
  /** How many copies of the weights there is memory for. */
  readonly maxCopies: number;
  /** 0 if its batching must stay as it is. */
  readonly maxBatchSize: number;
  readonly pads: boolean;
  readonly engines: readonly string[];
}

/** What is known of the best setting so far. */
export interface Situation {
  readonly clients: number;
  /** The median latency of a lone request. */
  readonly loneMs: number;
  readonly targetMs: number;
}

export type Move = Partial<Settings>;

type Coordinate = (now: Settings, space: Space, situation: Situation) => Move[];

const MAX_GPU_INSTANCES = 4;

/** The engine is first: it gains the most, and the best of the others depends on it. */
export const COORDINATES: readonly Coordinate[] = [engines, layouts, batchSizes, paddings, delays];

function engines(_: Settings, space: Space): Move[] {
  return space.engines.map((engine) => ({ engine }));
}

/** Instances and threads move together, since they share the cores. */
function layouts(now: Settings, space: Space): Move[] {
  if (!space.setsInstances) return [];
  const { cores } = space;
  const count = now.instances;
  const nearby = count < 4 ? [count + 1, count - 1] : [Math.round(0.75 * count), Math.floor(count / 2)];
  if (space.onGpu || !space.setsThreads) {
    // Code that waits, for a network say, gains from more instances than cores.
    const most = Math.min(space.maxCopies, space.onGpu ? MAX_GPU_INSTANCES : 4 * cores);
    const counts = space.onGpu
      ? nearby
      : [Math.max(2 * count, Math.min(4 * count, cores)), 2 * count, ...nearby];
    return counts.filter((each) => each >= 1 && each <= most).map((instances) => ({ instances }));
  }
  const width = now.threads || Math.max(1, Math.floor(cores / count));
  const filling = (threads: number): [number, number] => [Math.floor(cores / threads), threads];
  const pairs: [number, number][] = [
    filling(1),
    ...(cores >= 8 ? [filling(4)] : []),
    filling(2 * width),
    filling(Math.ceil(width / 2)),
    ...nearby.map((each): [number, number] => [each, each * width > 2 * cores ? 0 : now.threads]),
    [2, 0],
    [1, 0],
  ];
  const isOnnxRuntime = now.engine.startsWith("onnxruntime");
  return pairs
    .map(([instances, threads]) => {
      // Only ONNX Runtime has another default than an equal share of the cores: one pool for all instances.
      const isDefault = (instances === 1 || !isOnnxRuntime) && threads === Math.floor(cores / instances);
      return { instances, threads: isDefault ? 0 : threads };
    })
    .filter(({ instances }) => instances >= 1 && instances <= 2 * cores)
    .filter(({ instances, threads }) => (isOnnxRuntime && threads <= 1) || instances <= space.maxCopies);
}

function batchSizes({ batchSize }: Settings, space: Space, { clients }: Situation): Move[] {
  const priors = space.onGpu ? [32] : [1, 8];
  // Long strides first: the gain of a short one may be lost in the noise.
  const sizes = [...priors, 4 * batchSize, Math.ceil(batchSize / 4), 2 * batchSize, Math.ceil(batchSize / 2)];
  return sizes
    .filter((size) => size <= space.maxBatchSize && size !== batchSize)
    .filter((size) => Math.min(size, batchSize) < clients) // Otherwise neither is ever reached.
    .map((size) => (size === 1 ? { batchSize: 1, delayUs: 0 } : { batchSize: size }));
}

function paddings(now: Settings, space: Space, { clients }: Situation): Move[] {
  if (!space.pads || space.maxBatchSize < 2 || clients < 2) return [];
  const percents = space.onGpu ? [50, 25, 75] : now.paddingPercent === 25 ? [8, 50] : [8, 25];
  if (now.batchSize > 1) {
    const all = now.paddingPercent === null ? percents : [...percents, 0];
    return all.map((paddingPercent) => ({ paddingPercent }));
  }
  // Neither may gain anything without the other.
  return [{ paddingPercent: percents[0] as number, batchSize: Math.min(8, space.maxBatchSize) }];
}

function delays(now: Settings, space: Space, { loneMs, targetMs, clients }: Situation): Move[] {
  if (space.maxBatchSize < 2 || now.batchSize < 2) return [];
  const waits = clients < 2 ? [] : [0.1, 0.5].map((share) => Math.min(share * loneMs, targetMs / 4));
  return [0, ...waits].map((ms) => ({ delayUs: Math.round(Number((1000 * ms).toPrecision(1))) }));
}
