// Makes one vector of what the network gives for a picture. Its settings are the parameters in config.pbtxt.
import { defineModel } from "despina";
import { STATES } from "./graph.ts";

export default defineModel({
  inputs: { states: STATES },
  outputs: { embedding: { datatype: "FP32", dims: [-1] } },
  maxBatchSize: 64,

  initialize({ parameters: { pooling, normalize } }) {
    if (pooling !== "cls" && pooling !== "mean") throw new Error("the parameter pooling must be cls or mean");
    return { takesFirst: pooling === "cls", normalizes: normalize === "true" };
  },

  execute({ states: { shape, data } }, { state: { takesFirst, normalizes } }) {
    // Either [rows, tokens, width], or [rows, width] with or without two axes of places.
    const hasTokens = shape.length === 3;
    const rows = shape[0] as number;
    const width = shape[hasTokens ? 2 : 1] as number;
    const places = data.length / rows / width;
    const [placeStep, valueStep] = hasTokens ? [width, 1] : [1, places];
    const count = takesFirst ? 1 : places;
    const vectors = new Float32Array(rows * width);
    for (let row = 0; row < rows; row++) {
      const vector = Array.from({ length: width }, (_, value) => {
        const start = row * places * width + value * valueStep;
        let sum = 0;
        for (let place = 0; place < count; place++) sum += data[start + place * placeStep] as number;
        return sum / count;
      });
      const norm = normalizes ? Math.max(Math.sqrt(vector.reduce((sum, x) => sum + x * x, 0)), 1e-12) : 1;
      vectors.set(
        vector.map((x) => x / norm),
        row * width,
      );
    }
    return { embedding: { shape: [rows, width], data: vectors } };
  },
});
