/** Never run: types.test.ts compiles it against the package's declarations. */
import { type Client, connect, defineModel, type Inference, startServer, type Tensor } from "despina";

type Same<A, B> = (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): { is<Expected>(proof: Same<Actual, Expected>): void };

const inputs = {
  text: { datatype: "STRING", dims: [1] },
  ids: { datatype: "INT64", dims: [-1], optional: true },
} as const;
const outputs = { score: { datatype: "FP32", dims: [1] } } as const;

defineModel({
  inputs: {
    text: { datatype: "STRING", dims: [1] },
    image: { datatype: "BYTES", dims: [1] },
    ids: { datatype: "INT64", dims: [-1], optional: true },
  },
  outputs: { score: { datatype: "FP32", dims: [1] }, label: { datatype: "STRING", dims: [1] } },
  async initialize({ directory }) {
    return { directory, scale: 2 };
  },
  execute(given, { state }) {
    typeOf(given.text.data).is<string[]>(true);
    typeOf(given.image.data).is<Uint8Array[]>(true);
    typeOf(given.ids?.data).is<BigInt64Array | undefined>(true);
    typeOf(state).is<{ directory: string; scale: number }>(true);
    // @ts-expect-error The proof itself can fail.
    typeOf(given.text.data).is<number[]>(true);
    // @ts-expect-error An optional input may be absent.
    given.ids.data;
    // @ts-expect-error No such input.
    given.txet;
    return { score: { shape: [1], data: Float32Array.of(1) }, label: given.text };
  },
  finalize(state) {
    typeOf(state.scale).is<number>(true);
  },
});

defineModel({
  inputs,
  outputs,
  initialize: () => 2,
  executeBatch: (requests, scale) =>
    requests.map(({ inputs }) =>
      inputs.ids ? { score: inputs.ids.data.length * scale } : new Error("no ids"),
    ),
});

defineModel({
  inputs,
  outputs,
  async *stream({ text }, { models }) {
    typeOf(models).is<Inference>(true);
    yield { score: [text.data.length] };
    yield {};
  },
});

// @ts-expect-error The wrong array.
defineModel({ inputs, outputs, execute: () => ({ score: Int32Array.of(1) }) });
// @ts-expect-error A tensor of another datatype.
defineModel({ inputs, outputs, execute: ({ text }) => ({ score: text }) });
// @ts-expect-error A missing output.
defineModel({ inputs, outputs, execute: async () => ({}) });
// @ts-expect-error A stream of the wrong type.
defineModel({ inputs, outputs, stream: () => [{ score: "high" }] });
// @ts-expect-error A batch needs a list.
defineModel({ inputs, outputs, executeBatch: () => ({ score: 1 }) });
// @ts-expect-error No way to run.
defineModel({ inputs, outputs });
// @ts-expect-error Two ways to run.
defineModel({ inputs, outputs, execute: () => ({ score: 1 }), stream: () => [] });
// @ts-expect-error No such datatype.
defineModel({ inputs: { x: { datatype: "float", dims: [1] } }, outputs, execute: () => ({ score: 1 }) });
// @ts-expect-error No such function.
defineModel({ inputs, outputs, execute: () => ({ score: 1 }), finalise() {} });

await using server = await startServer({ repository: "models" });
await using remote = await connect("localhost:8001");
for (const client of [server, remote] satisfies Client[]) {
  const typed = await client.infer("m", { x: Float32Array.of(1) }, { outputs: { y: "INT32" } });
  typeOf(typed.outputs.y.data).is<Int32Array>(true);
  // @ts-expect-error It was not asked for.
  typed.outputs.z;

  const { y } = (await client.infer("m", { x: typed.outputs.y, n: { datatype: "INT64", data: [1] } }))
    .outputs;
  if (y?.datatype === "FP64") typeOf(y.data).is<Float64Array>(true);
  await client.infer("m", { y: y satisfies Tensor | undefined });

  for await (const { outputs } of client.stream("m", { x: "text" }, { outputs: { y: "STRING" } })) {
    typeOf(outputs.y?.data).is<string[] | undefined>(true);
  }
  // @ts-expect-error Plain numbers do not say their datatype.
  await client.infer("m", { x: [1, 2] });
  // @ts-expect-error The data is not of the datatype.
  await client.infer("m", { x: { datatype: "FP32", data: ["a"] } });
}
