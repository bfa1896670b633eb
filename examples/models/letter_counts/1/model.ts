// Counts the letters a to z of each text. Waiting requests are batched, and need no config.pbtxt for that.
import { defineModel } from "despina";

const LETTERS = "abcdefghijklmnopqrstuvwxyz";

export default defineModel({
  inputs: { text: { datatype: "STRING", dims: [1] } },
  outputs: { counts: { datatype: "INT32", dims: [LETTERS.length] } },
  maxBatchSize: 16,

  execute({ text }) {
    const counts = text.data.flatMap((row) =>
      [...LETTERS].map((letter) => row.toLowerCase().split(letter).length - 1),
    );
    return { counts };
  },
});
