// Corrects a list of Neptune's moons by calling another model.
import { defineModel } from "despina";

export default defineModel({
  inputs: { text: { datatype: "STRING", dims: [1] } },
  outputs: { corrected: { datatype: "STRING", dims: [1] } },

  async execute({ text }, { models }) {
    const names = text.data.join(" ").match(/\p{L}+/gu);
    if (!names) return { corrected: "" };
    const { outputs } = await models.infer("nearest_moon", { names }, { outputs: { moons: "STRING" } });
    return { corrected: outputs.moons.data.join(", ") };
  },
});
