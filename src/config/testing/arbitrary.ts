import { create, ScalarType } from "@bufbuild/protobuf";
import fc from "fast-check";
import { ModelConfigSchema } from "../../generated/model_config_pb.ts";

const small = fc.integer({ min: 0, max: 4 });
const SCALARS = {
  [ScalarType.BOOL]: fc.boolean(),
  [ScalarType.STRING]: fc.oneof(
    fc.constantFrom("X", "Y", "python", "ensemble", 'a"b\\c\n#', "12345678901234567", "constructor"),
    fc.string({ unit: "grapheme", maxLength: 4 }),
  ),
  [ScalarType.INT32]: fc.oneof(small, fc.integer()),
  [ScalarType.UINT32]: fc.oneof(small, fc.integer({ min: 0, max: 2 ** 32 - 1 })),
  [ScalarType.INT64]: fc.oneof(fc.bigInt(-1n, 4n), fc.bigInt(-(2n ** 63n), 2n ** 63n - 1n)),
  [ScalarType.UINT64]: fc.oneof(fc.bigInt(0n, 4n), fc.bigInt(0n, 2n ** 64n - 1n)),
  [ScalarType.FLOAT]: fc.float().map((value) => value + 0), // JSON has no -0.
  [ScalarType.DOUBLE]: fc.double().map((value) => value + 0),
};

function valueIn(field) {
  if (field.message) return messageOf(field.message);
  return field.enum
    ? fc.constantFrom(...field.enum.values.map(({ number }) => number))
    : SCALARS[field.scalar];
}

function memberOf(member) {
  if (member.kind === "oneof") {
    return fc.oneof(
      ...member.fields.map((field) =>
        fc.record({ case: fc.constant(field.localName), value: valueIn(field) }),
      ),
    );
  }
  if (member.fieldKind === "list") return fc.array(valueIn(member), { maxLength: 2 });
  if (member.fieldKind !== "map") return valueIn(member);
  return fc
    .array(fc.tuple(SCALARS[member.mapKey], valueIn(member)), { maxLength: 2 })
    .map(Object.fromEntries);
}

function messageOf(type) {
  const members = Object.fromEntries(type.members.map((member) => [member.localName, memberOf(member)]));
  return fc.record(members, { requiredKeys: [] }).map((fields) => create(type, fields));
}

/** Anything that the schema can hold, valid or not. */
export const anyConfig = messageOf(ModelConfigSchema);
