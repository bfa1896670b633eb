// Runs models inside this program, with no socket: npx tsx examples/library/embedded.ts
import { startServer } from "despina";

await using server = await startServer({
  repository: new URL("../models", import.meta.url),
  models: ["letter_counts", "split_words"],
});

const text = { shape: [1, 1], data: ["abracadabra"] };
const { outputs } = await server.infer("letter_counts", { text }, { outputs: { counts: "INT32" } });
console.log(`a, b, c: ${outputs.counts.data.subarray(0, 3).join(", ")}`);

for await (const { outputs } of server.stream("split_words", { text: "a moon of Neptune" })) {
  console.log(outputs.word?.data[0]);
}
