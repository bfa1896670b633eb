import { messageOf, quote } from "../../base/status.ts";
import type { Selection } from "../commands/cache-flags.ts";
import { didYouMean } from "../suggest.ts";
import { UsageError } from "../usage-error.ts";
import type { SurveyedEntry } from "./survey.ts";

export interface Pruned {
  readonly removed: SurveyedEntry[];
  readonly inUse: SurveyedEntry[];
  readonly failed: { readonly entry: SurveyedEntry; readonly reason: string }[];
}

/** Throws a `UsageError` for a name that fits nothing, so that a slip removes nothing. */
export function select(entries: readonly SurveyedEntry[], selection: Selection): SurveyedEntry[] {
  const { names, all, olderThanMs } = selection;
  const known = entries.flatMap(namesOf);
  for (const name of names.filter((each) => !known.includes(each))) {
    const hint = didYouMean(name, known, "") || " Run despina cache for the names.";
    throw new UsageError(`the cache has nothing called ${quote(name)}.${hint}`);
  }
  if (names.length === 0 && !all && olderThanMs === undefined) return entries.filter(({ waste }) => waste);
  return entries.filter(
    (entry) =>
      (names.length === 0 || namesOf(entry).some((name) => names.includes(name))) &&
      (olderThanMs === undefined || Date.now() - entry.lastUsed.getTime() >= olderThanMs),
  );
}

/** A failure does not stop the rest. */
export async function prune(entries: readonly SurveyedEntry[], isDryRun: boolean): Promise<Pruned> {
  const pruned: Pruned = { removed: [], inUse: [], failed: [] };
  for (const entry of entries) {
    try {
      const goes = !entry.isInUse && (isDryRun || (await entry.remove()));
      (goes ? pruned.removed : pruned.inUse).push(entry);
    } catch (error) {
      pruned.failed.push({ entry, reason: messageOf(error) });
    }
  }
  return pruned;
}

function namesOf({ name, aliases }: SurveyedEntry): string[] {
  return [name, ...aliases];
}
