// A whole model in one file: `despina serve examples/lone/whisper.ts --watch`.
import { defineModel } from "despina";

export default defineModel({
  inputs: { text: { datatype: "STRING", dims: [1] } },
  outputs: { whisper: { datatype: "STRING", dims: [1] } },
  execute: ({ text }) => ({ whisper: text.data.map((each) => each.toLowerCase()) }),
});
