import type { ParameterValue } from "../contract/inference.ts";
import type { RecordedResponse } from "../recording/record.ts";
import { packStrings } from "../tensor/strings.ts";
import type { Tensor } from "../tensor/tensor.ts";

/**
 * Adds each parameter of a response as the output `parameters.NAME`, so that it is compared, shown and given a
 * tolerance like any other. JSON does not tell 2 from 2.0, so a number takes the type that it has in `recorded`.
 */
export function withParametersAsOutputs(
  responses: readonly RecordedResponse[],
  recorded: readonly RecordedResponse[],
): RecordedResponse[] {
  const doubles = new Set(
    recorded.flatMap(({ parameters }) =>
      [...parameters].flatMap(([name, value]) => (typeof value === "number" ? name : [])),
    ),
  );
  return responses.map((response) => {
    const added = Array.from(response.parameters, ([name, value]) => ({
      name: `parameters.${name}`,
      shape: [1],
      ...typed(value, doubles.has(name)),
    }));
    return { ...response, outputs: [...response.outputs, ...added] };
  });
}

function typed(value: ParameterValue, isDouble: boolean): Pick<Tensor, "datatype" | "data"> {
  if (typeof value === "string") return { datatype: "BYTES", data: packStrings([value]) };
  if (typeof value === "boolean") return { datatype: "BOOL", data: Buffer.of(Number(value)) };
  return isDouble || !Number.isInteger(Number(value))
    ? { datatype: "FP64", data: Buffer.from(Float64Array.of(Number(value)).buffer) }
    : { datatype: "INT64", data: Buffer.from(BigInt64Array.of(BigInt(value)).buffer) };
}
