// Calls a running Despina or Triton: npx tsx examples/library/client.ts [HOST:GRPC_PORT]
import { connect } from "despina";

await using client = await connect(process.argv[2] ?? "127.0.0.1:8001");

const numbers = client.stream("countdown", { start: Int32Array.of(3) }, { outputs: { number: "INT32" } });
for await (const { outputs } of numbers) console.log(outputs.number?.data[0]);
