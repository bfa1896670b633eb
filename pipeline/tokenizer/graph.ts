/** What the ONNX model takes. */
export const TOKENS = { datatype: "INT64", dims: [-1] } as const;

/** A decoder's inputs for the tokens of earlier runs, with the shape that holds none. */
export const CACHES: Record<string, { datatype: "FP32" | "FP16"; dims: number[] }> = {};
