// Imports an npm package, which is found in the nearest node_modules: here, the checkout's.
import { defineModel } from "despina";
import { closest } from "fastest-levenshtein";

const MOONS = ["Despina", "Galatea", "Larissa", "Naiad", "Nereid", "Proteus", "Thalassa", "Triton"];

export default defineModel({
  inputs: { names: { datatype: "STRING", dims: [-1] } },
  outputs: { moons: { datatype: "STRING", dims: [-1] } },
  execute: ({ names }) => ({ moons: names.data.map((name) => closest(name, MOONS)) }),
});
