/** What the ONNX model takes. */
export const TOKENS = { datatype: "INT64", dims: [-1] } as const;
