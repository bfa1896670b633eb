import { API_GROUPS, type ApiGroup, type Restriction } from "../access/access.ts";
import { quote } from "../base/status.ts";
import type { FlagUse } from "./given.ts";
import { UsageError } from "./usage-error.ts";
import { cut, type ValueType } from "./values.ts";

/** What Triton's errors call a group, for HTTP and for gRPC. */
type Feature = "api" | "protocol";

export interface RestrictionArgument {
  readonly feature: Feature;
  readonly groups: readonly ApiGroup[];
  readonly restriction: Restriction;
}

const HEADER_NAME = /^[\w!#$%&'*+.^`|~-]+$/;

/** No message repeats the value, which is a secret. */
export function restrictionRule(feature: Feature, headerPrefix: string): ValueType<RestrictionArgument> {
  const placeholder = "GROUPS:KEY=VALUE";
  return {
    placeholder,
    parse(text) {
      const [target, value] = cut(text, "=");
      const [groups, key] = cut(target, ":");
      if (!groups || !key || !value) throw new UsageError(`expected ${placeholder}, with no part empty.`);
      if (!HEADER_NAME.test(key)) {
        throw new UsageError("KEY is not the name of a header. Use letters, digits and dashes.");
      }
      if (/^\s|\s$|\p{Cc}/u.test(value)) {
        throw new UsageError("no client could send VALUE. Remove line breaks, and spaces at its ends.");
      }
      return {
        feature,
        groups: groups.split(",").map((name) => apiGroup(feature, name)),
        restriction: { header: `${headerPrefix}${key.toLowerCase()}`, value },
      };
    },
  };
}

function apiGroup(feature: Feature, name: string): ApiGroup {
  const group = API_GROUPS.find((known) => known === name);
  if (group) return group;
  throw new UsageError(
    `unknown restricted ${feature} ${quote(name)}. The groups are ${API_GROUPS.join(", ")}.`,
  );
}

export function restrictionsOf(uses: readonly FlagUse<RestrictionArgument>[]): Map<ApiGroup, Restriction> {
  const restrictions = new Map<ApiGroup, Restriction>();
  for (const { label, value } of uses) {
    for (const group of value.groups) {
      if (restrictions.has(group)) {
        throw new UsageError(
          `${label}: restricted ${value.feature} '${group}' can not be specified in multiple config groups. Give each group one key.`,
        );
      }
      restrictions.set(group, value.restriction);
    }
  }
  return restrictions;
}
