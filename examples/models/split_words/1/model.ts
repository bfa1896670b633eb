// Streams the words of a text, twenty a second, and counts them on the metrics page.
import { setTimeout } from "node:timers/promises";
import { defineModel } from "despina";

export default defineModel({
  inputs: { text: { datatype: "STRING", dims: [1] } },
  outputs: { word: { datatype: "STRING", dims: [1] } },

  initialize({ metrics }) {
    return { sent: metrics.counter("split_words_sent_total", "Words that split_words has sent") };
  },

  async *stream({ text }, { state, signal }) {
    for (const word of text.data.join(" ").match(/\S+/g) ?? []) {
      yield { word };
      state.sent.increment();
      await setTimeout(50, undefined, { signal });
    }
  },
});
