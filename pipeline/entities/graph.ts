/** What the ONNX model gives. */
export const LOGITS = { datatype: "FP32", dims: [-1, -1] } as const;
