import { randomUUID } from "node:crypto";
import { invalid } from "../base/status.ts";
import type { Tenant } from "../base/tenant.ts";
import type { Call, CallContext } from "../contract/call.ts";
import type { SequenceId } from "../contract/inference.ts";

export type Attribution = Pick<CallContext, "keyName" | "tenant" | "tokensCounted">;

/** Whom a model's call to another is for, given the calls that it may be working on. */
export function attribute(calls: readonly Call[], sequenceId: SequenceId | undefined): Attribution {
  const inSequence = calls.find(
    ({ request }) => sequenceId !== undefined && request.sequenceId === sequenceId,
  );
  const { context } = inSequence ?? calls[0] ?? {};
  const { keyName, tenant, tokensCounted } = context ?? {};
  if (inSequence || calls.every((call) => call.context.keyName === keyName))
    return { keyName, tenant, tokensCounted };
  const tenants = calls.flatMap((call) => call.context.tenant ?? []);
  // No key has this name, so no cache has anything for it.
  const name = `several ${randomUUID()}`;
  const isCounted = calls.some((call) => call.context.tokensCounted);
  return { keyName: name, tenant: tenants[0] && jointly(name, tenants), tokensCounted: isCounted };
}

function jointly(name: string, tenants: readonly Tenant[]): Tenant {
  return {
    name,
    hasSequence: (id) => tenants.some((each) => each.hasSequence(id)),
    sequenceId(id) {
      const [owner = tenants[0] as Tenant, ...others] = tenants.filter((each) => each.hasSequence(id));
      if (others.every((other) => other.name === owner.name)) return owner.sequenceId(id);
      throw invalid(
        "the calling model works for several API keys that use this sequence id. Give its request trace=request.trace().",
      );
    },
    spendTokens(kind, count) {
      for (const [at, each] of tenants.entries())
        each.spendTokens(kind, Math.floor((count + at) / tenants.length));
    },
  };
}
