// The program behind `loadGraph`. It writes the graph, or else the message of the error.
import { serialize } from "node:v8";
import { messageOf } from "../../base/status.ts";
import { readGraph } from "./graph.ts";

const result = await readGraph(process.argv[2] ?? "", new AbortController().signal).catch(messageOf);
process.stdout.on("error", () => process.exit(1)).write(serialize(result));
