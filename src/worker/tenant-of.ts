import { randomUUID } from "node:crypto";
import { invalid } from "../base/status.ts";
import type { Tenant } from "../base/tenant.ts";
import type { Call, CallContext } from "../contract/call.ts";
import type { SequenceId } from "../contract/inference.ts";

export type Attribution = Pick<CallContext, "keyName" | "tenant" | "tokensCounted">;

/** A model may go on working for a call that it has answered. */
export const REMEMBERED_CALLS = 1024;

/** Whom an instance's latest calls are for. */
export class RecentTenants {
  readonly #recent = new Array<{ readonly id: number; readonly attribution: Attribution } | undefined>(
    REMEMBERED_CALLS,
  );

  add(id: number, call: Call): void {
    this.#recent[id % REMEMBERED_CALLS] = { id, attribution: attributionOf(call) };
  }

  of(id: number): Attribution {
    const found = this.#recent[id % REMEMBERED_CALLS];
    if (found?.id === id) return found.attribution;
    return jointly(
      [],
      "the request that it is for ended too long ago. Make the call before the last response.",
    );
  }
}

/** Whom a model's call to another is for, given the calls that it may be working on. */
export function attribute(calls: readonly Call[], sequenceId: SequenceId | undefined): Attribution {
  const [first] = calls;
  if (!first) return { keyName: unusedName() };
  const inSequence =
    sequenceId === undefined ? undefined : calls.find(({ request }) => request.sequenceId === sequenceId);
  if (inSequence) return attributionOf(inSequence);
  if (calls.every(({ context }) => context.keyName === first.context.keyName)) return attributionOf(first);
  return jointly(calls, "the calling model is working for several. Give the call trace=request.trace().");
}

function attributionOf({ context: { keyName, tenant, tokensCounted } }: Call): Attribution {
  return { keyName, tenant, tokensCounted };
}

/** No key can have it, so no cache has anything for it. */
function unusedName(): string {
  return `nobody ${randomUUID()}`;
}

/** Any guess at whose a sequence is could put one name's step into another's sequence. */
function jointly(calls: readonly Call[], why: string): Attribution {
  const name = unusedName();
  const payers = calls.flatMap(({ context }) => (context.tokensCounted ? [] : (context.tenant ?? [])));
  const tenant: Tenant = {
    name,
    sequenceId() {
      throw invalid(`the server cannot tell which API key this sequence belongs to, because ${why}`);
    },
    spendTokens(kind, count) {
      for (const [at, each] of payers.entries())
        each.spendTokens(kind, Math.floor((count + at) / payers.length));
    },
  };
  return { keyName: name, tenant, tokensCounted: payers.length === 0 };
}
