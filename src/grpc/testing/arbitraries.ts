import fc from "fast-check";
import type { ParameterValue } from "../../contract/inference.ts";
import { DATATYPES } from "../../tensor/datatype.ts";

export const record = <T>(fields: { [K in keyof T]: fc.Arbitrary<T[K]> }) =>
  fc.record(fields, { noNullPrototype: true });

export const text = fc.oneof(
  fc.string(),
  fc.string({ unit: "binary" }),
  fc.string({ minLength: 130, maxLength: 140 }),
);

export const parameters = fc
  .array(
    fc.tuple(
      // The generated code keeps a map in a plain object.
      text.filter((key) => key !== "__proto__"),
      fc.oneof(fc.boolean(), fc.bigInt(-(2n ** 63n), 2n ** 64n - 1n), fc.double(), text),
    ),
    { maxLength: 4 },
  )
  .map((entries) => new Map<string, ParameterValue>(entries));

export const tensor = record({
  name: text,
  datatype: fc.constantFrom(...DATATYPES),
  shape: fc.array(fc.oneof(fc.nat(300), fc.maxSafeNat()), { maxLength: 5 }),
  data: fc.oneof(
    fc.uint8Array().map((bytes) => Buffer.from(bytes)),
    // Around the size from which the writer stops copying.
    fc.integer({ min: 16_380, max: 16_390 }).map((length) => Buffer.alloc(length, `${length}`)),
  ),
});

function choiceOf(value: ParameterValue) {
  if (typeof value === "boolean") return { case: "boolParam", value } as const;
  if (typeof value === "string") return { case: "stringParam", value } as const;
  if (typeof value === "number") return { case: "doubleParam", value } as const;
  return { case: value < 2n ** 63n ? "int64Param" : "uint64Param", value } as const;
}

/** As the generated code wants them. */
export function parameterMessages(values: Iterable<[string, ParameterValue]>) {
  return Object.fromEntries([...values].map(([key, value]) => [key, { parameterChoice: choiceOf(value) }]));
}
