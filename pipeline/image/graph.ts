/** What the ONNX model takes. */
export const PIXELS = { datatype: "FP32", dims: [-1, -1, -1] } as const;
