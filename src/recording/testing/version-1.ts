import { StatusError } from "../../base/status.ts";
import { type ParameterValue, SEQUENCE_END, SEQUENCE_START } from "../../contract/inference.ts";
import { packStrings } from "../../tensor/strings.ts";
import type { Tensor } from "../../tensor/tensor.ts";
import type { TrafficRecord } from "../record.ts";
import { recordOf } from "./records.ts";

const words: Tensor = { name: "TEXT", datatype: "BYTES", shape: [2], data: packStrings(["é", ""]) };
const floats: Tensor = {
  name: "X",
  datatype: "FP32",
  shape: [1, 2],
  data: Buffer.from("0000c03f000000c0", "hex"),
};

/** What version-1.rec holds. That file is never written again. */
export const VERSION_1: readonly TrafficRecord[] = [
  recordOf("classify", [words, floats], [words], {
    askedVersion: "1",
    request: {
      id: "first",
      outputs: ["TEXT"],
      outputParameters: new Map([["TEXT", new Map([["classification", 2n]])]]),
      parameters: new Map<string, ParameterValue>([
        ["seed", 2n ** 64n - 1n],
        ["temperature", 1],
        ["limit", Number.NEGATIVE_INFINITY],
        ["__proto__", "5"],
        ["greedy", false],
      ]),
      priority: 2,
      timeoutUs: 5000,
    },
  }),
  recordOf("talk", [], [], {
    protocol: "GRPC",
    streaming: true,
    cancelled: true,
    request: { sequenceId: 7n, flags: SEQUENCE_START | SEQUENCE_END },
    sequence: { number: 1, step: 0 },
    responses: [
      { afterUs: 10, outputs: [floats], parameters: new Map([["index", 0n]]), error: undefined },
      { afterUs: 20, outputs: [], parameters: new Map(), error: new StatusError("CANCELLED", "gone") },
    ],
  }),
];
