import { invalid, quote } from "../../../base/status.ts";
import type { InferRequest } from "../../../contract/inference.ts";
import { payloadOf, piecesOf } from "../../../tensor/payload.ts";
import { elementCount, type Shape, type Tensor } from "../../../tensor/tensor.ts";
import type { BatchInputPlan, BatchPlan } from "../plan.ts";

/** The graph's inputs for a batch, in which the scheduler has put only requests that fit together. */
export function mergeInputs(requests: readonly InferRequest[], plan: BatchPlan): Tensor[] {
  const merged = (requests[0] as InferRequest).inputs.map((first): Tensor => {
    const { name, datatype } = first;
    if (plan.scalarInputs.includes(name)) return scalar(first);
    const ragged = plan.ragged.includes(name);
    if (requests.length === 1 && !ragged) return first;
    let size = 0;
    const pieces: Buffer[] = [];
    for (const request of requests) {
      const { shape, data } = inputOf(request, name);
      size += ragged ? elementCount(shape) : (shape[0] as number);
      pieces.push(...piecesOf(data));
    }
    return {
      name,
      datatype,
      shape: ragged ? [size] : [size, ...first.shape.slice(1)],
      data: payloadOf(pieces),
    };
  });
  for (const input of plan.batchInputs) {
    merged.push(
      batchInput(
        input,
        requests.map((request) => inputOf(request, input.source).shape),
      ),
    );
  }
  return merged;
}

function scalar(input: Tensor): Tensor {
  if (elementCount(input.shape) === 1) return { ...input, shape: [] };
  throw invalid(`input ${quote(input.name)} is a scalar in the graph, so it takes exactly one element`);
}

export function wantedOutputs(requests: readonly InferRequest[]): readonly string[] {
  const first = (requests[0] as InferRequest).outputs;
  // Requests of one layout share their list.
  if (requests.every(({ outputs }) => outputs === first)) return first;
  return [...new Set(requests.flatMap(({ outputs }) => outputs))];
}

export function rowsOf({ inputs }: InferRequest): number {
  return inputs[0]?.shape[0] ?? 1;
}

export function inputOf({ inputs }: InferRequest, name: string): Tensor {
  for (const input of inputs) if (input.name === name) return input;
  throw invalid(`the request lacks the input ${quote(name)}, which the model needs for batching`);
}

/** Describes the source input of each request to a model that takes it ragged. */
function batchInput({ name, kind, datatype }: BatchInputPlan, shapes: readonly Shape[]): Tensor {
  const tensor = (numbers: ArrayLike<number>, shape: Shape = [numbers.length]): Tensor => {
    const array = datatype === "FP32" ? Float32Array.from(numbers) : Int32Array.from(numbers);
    return { name, datatype, shape, data: Buffer.from(array.buffer) };
  };
  const counts = shapes.map(elementCount);
  const itemShapes = (): Shape[] =>
    shapes.flatMap(([rows, ...item]) => Array<Shape>(rows as number).fill(item));
  switch (kind) {
    case "BATCH_ELEMENT_COUNT":
      return tensor(counts);
    case "BATCH_ACCUMULATED_ELEMENT_COUNT":
      return tensor(runningTotals(counts));
    case "BATCH_ACCUMULATED_ELEMENT_COUNT_WITH_ZERO":
      return tensor(runningTotals([0, ...counts]));
    case "BATCH_MAX_ELEMENT_COUNT_AS_SHAPE":
      return tensor(new Int32Array(Math.max(...counts)));
    case "BATCH_ITEM_SHAPE": {
      const items = itemShapes();
      return tensor(items.flat(), [items.length, items[0]?.length ?? 0]);
    }
    case "BATCH_ITEM_SHAPE_FLATTEN":
      return tensor(itemShapes().flat());
  }
}

function runningTotals(counts: readonly number[]): number[] {
  let total = 0;
  return counts.map((count) => {
    total += count;
    return total;
  });
}
