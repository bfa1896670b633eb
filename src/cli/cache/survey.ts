import { cachedEnvironments } from "../../backends/python/cached.ts";
import type { CacheEntry } from "../../base/cache-entry.ts";
import { cachedDownloads } from "../../hub/cached.ts";
import { DiskUsage } from "./disk-usage.ts";
import { OpenPaths } from "./open-paths.ts";

export interface SurveyedEntry extends CacheEntry {
  readonly usage: DiskUsage;
  readonly isInUse: boolean;
}

/** All that the cache holds. It writes nothing. */
export async function survey(): Promise<SurveyedEntry[]> {
  const measured = [];
  for (const entry of [...(await cachedDownloads()), ...(await cachedEnvironments())]) {
    const usage = await DiskUsage.of(entry.folders);
    if (entry.kind !== "partial" || !usage.isEmpty) measured.push({ ...entry, usage });
  }
  // After the measuring, which takes seconds for an environment.
  const open = await OpenPaths.find();
  const entries: SurveyedEntry[] = [];
  for (const entry of measured)
    entries.push({ ...entry, isInUse: (await entry.isLocked()) || (await open.anyIn(entry.folders)) });
  return entries;
}
