import { cacheFolder } from "../../base/cache-folder.ts";
import { aligned } from "../../base/columns.ts";
import { DiskUsage } from "../cache/disk-usage.ts";
import { type Pruned, prune, select } from "../cache/prune.ts";
import { type SurveyedEntry, survey } from "../cache/survey.ts";
import { print } from "../print.ts";
import type { CacheCommand } from "./cache-flags.ts";

/** Runs `despina cache`, and returns the exit status. */
export async function runCache({ selection, isDryRun, json }: CacheCommand): Promise<number> {
  const entries = await survey();
  if (!selection) {
    await print(json ? listJson(entries) : listText(entries));
    return 0;
  }
  const pruned = await prune(select(entries, selection), isDryRun);
  await print(json ? prunedJson(pruned, isDryRun) : prunedText(pruned, isDryRun));
  const isRefused = selection.names.length > 0 && pruned.inUse.length > 0;
  return pruned.failed.length > 0 || isRefused ? 1 : 0;
}

function listText(entries: readonly SurveyedEntry[]): string {
  if (entries.length === 0) return `The cache at ${cacheFolder("")} is empty.`;
  const rows = entries.map(({ kind, name, usage, lastUsed, isInUse, waste, detail }) => [
    kind,
    name,
    sizeText(usage.bytes),
    isInUse ? "in use" : `${lastUsed.toISOString().slice(0, 16).replace("T", " ")} UTC`,
    [waste, detail].filter(Boolean).join("; "),
  ]);
  const waste = usageOf(entries.filter((entry) => entry.waste && !entry.isInUse)).ownBytes;
  return [
    ...aligned([["KIND", "NAME", "SIZE", "LAST USED", "NOTE"], ...rows]),
    "",
    `${sizeText(usageOf(entries).bytes)} in ${cacheFolder("")}.` +
      (waste > 0 ? ` despina cache prune would free ${sizeText(waste)}.` : ""),
  ].join("\n");
}

function prunedText({ removed, inUse, failed }: Pruned, isDryRun: boolean): string {
  const label = ({ kind, name, usage }: SurveyedEntry): string =>
    `${kind === "partial" ? "the partial files of " : ""}${name} (${sizeText(usage.bytes)})`;
  const lines = [
    ...removed.map((entry) => `${isDryRun ? "Would remove" : "Removed"} ${label(entry)}`),
    ...inUse.map((entry) => `Kept ${label(entry)}: it is in use. Stop its server, pull or install first.`),
    ...failed.map(({ entry, reason }) => `Could not remove ${label(entry)}: ${reason}`),
  ];
  if (lines.length === 0) return "Nothing to remove. To remove more, give a name, --older-than or --all.";
  const { bytes, ownBytes } = usageOf(removed);
  const rest =
    bytes > ownBytes
      ? ` The other ${sizeText(bytes - ownBytes)} is shared with an installer's cache, another commit or a pulled model.`
      : "";
  return [...lines, `${isDryRun ? "Would free" : "Freed"} ${sizeText(ownBytes)}.${rest}`].join("\n");
}

function listJson(entries: readonly SurveyedEntry[]): string {
  const list = { folder: cacheFolder(""), bytes: usageOf(entries).bytes, entries: entries.map(entryJson) };
  return JSON.stringify(list, undefined, 2);
}

function prunedJson({ removed, inUse, failed }: Pruned, isDryRun: boolean): string {
  const pruned = {
    dry_run: isDryRun,
    freed_bytes: usageOf(removed).ownBytes,
    removed: removed.map(entryJson),
    in_use: inUse.map((entry) => entryJson({ ...entry, isInUse: true })),
    failed: failed.map(({ entry, reason }) => ({ ...entryJson(entry), error: reason })),
  };
  return JSON.stringify(pruned, undefined, 2);
}

function entryJson({ kind, name, detail, folders, usage, lastUsed, isInUse, waste }: SurveyedEntry): object {
  const state = waste ?? "current";
  return {
    kind,
    name,
    detail,
    path: folders[0],
    bytes: usage.bytes,
    last_used: lastUsed,
    in_use: isInUse,
    state,
  };
}

function usageOf(entries: readonly SurveyedEntry[]): DiskUsage {
  return DiskUsage.sum(entries.map(({ usage }) => usage));
}

function sizeText(bytes: number): string {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(1)} GB`;
  return bytes >= 1e6 ? `${(bytes / 1e6).toFixed(1)} MB` : `${Math.ceil(bytes / 1e3)} kB`;
}
