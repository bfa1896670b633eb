import { open } from "node:fs/promises";

/** What the two ends of a model file say. A size is absent where they do not show it. */
export interface ForestHeader {
  readonly features?: number;
  readonly targets?: number;
  /** 1 for a regressor, and for most binary classifiers. */
  readonly classes?: number;
  /** Why it will not load. */
  readonly refusal?: string;
}

export const TREE_MODEL = "an XGBoost, LightGBM or Treelite model";
export const HOW_TO_SAVE = "Write it with save_model, not with dump_model or pickle.";

const END_BYTES = 64 * 1024;
const CUT_SHORT = "is cut short. Copy or save it again.";

/** Undefined if the file is no tree model. It goes by content, as python/backends/fil/fil_loading.py does. */
export async function readHeader(path: string): Promise<ForestHeader | undefined> {
  const [start, end] = await readEnds(path);
  const head = start.toString("latin1").replace(/^\xef\xbb\xbf/, "");
  const tail = end.toString("latin1");
  if (/^\s*\{(\s*"|L\0{7}.)learner("\s*:\s*)?\{/s.test(head)) return xgboostHeader(head, tail);
  if (/^tree\r?\nversion=/.test(head)) return lightgbmHeader(head, tail, start.length < END_BYTES);
  if (/^(binf)?.{137}\0{7}[a-z]+:[a-z]/s.test(head)) {
    const at = head.startsWith("binf") ? 4 : 0;
    return { features: start.readUInt32LE(at + 4) };
  }
  return /^.\0{3}.\0{3}.\0{3}/s.test(head) ? checkpointHeader(start) : undefined;
}

async function readEnds(path: string): Promise<[Buffer, Buffer]> {
  const file = await open(path);
  try {
    const { size } = await file.stat();
    const read = async (position: number): Promise<Buffer> => {
      const { buffer, bytesRead } = await file.read(Buffer.alloc(END_BYTES), 0, END_BYTES, position);
      return buffer.subarray(0, bytesRead);
    };
    return [await read(0), await read(Math.max(0, size - END_BYTES))];
  } finally {
    await file.close();
  }
}

/** JSON and UBJSON. The sizes come after the trees, as strings. */
function xgboostHeader(head: string, tail: string): ForestHeader {
  if (/name("\s*:\s*"|SL\0{7}.)gblinear/s.test(head + tail))
    return { refusal: "is a linear model (gblinear), with no trees. Call XGBoost from a Python model." };
  const at = tail.lastIndexOf("learner_model_param");
  if (at < 0) return /version/.test(tail) ? {} : { refusal: CUT_SHORT };
  const size = (key: string): number | undefined =>
    numberAfter(new RegExp(`${key}(?:"\\s*:\\s*"|SL\\0{7}.)(\\d+)`, "s"), tail.slice(at));
  return { features: size("num_feature"), targets: size("num_target") ?? 1, classes: size("num_class") || 1 };
}

function lightgbmHeader(head: string, tail: string, isWhole: boolean): ForestHeader {
  if (head.includes("\nis_linear=1"))
    return { refusal: "has linear trees, which Treelite cannot run. Call LightGBM from a Python model." };
  const endsInTree = isWhole || /^(leaf_value|split_feature)=/m.test(tail);
  if (endsInTree && !tail.includes("\nend of trees")) return { refusal: CUT_SHORT };
  const lastFeature = numberAfter(/^max_feature_idx=(\d+)/m, head);
  return {
    features: lastFeature === undefined ? undefined : lastFeature + 1,
    targets: 1,
    classes: numberAfter(/^num_class=(\d+)/m, head),
  };
}

/** It starts with the version of Treelite, as three numbers. */
function checkpointHeader(start: Buffer): ForestHeader | undefined {
  const [major, minor] = [start.readInt32LE(0), start.readInt32LE(4)];
  if (major < 1 || major > 4) return undefined;
  if (major < 3 || (major === 3 && minor < 9))
    return { refusal: `is from Treelite ${major}.${minor}. Convert the model again with Treelite 4.` };
  if (start.length < 44) return { refusal: CUT_SHORT };
  const features = start.readInt32LE(22);
  const isSingle = major === 4 && start.readInt32LE(28) === 1;
  return isSingle ? { features, targets: 1, classes: start.readInt32LE(40) } : { features };
}

function numberAfter(pattern: RegExp, text: string): number | undefined {
  const digits = pattern.exec(text)?.[1];
  return digits === undefined ? undefined : Number(digits);
}
