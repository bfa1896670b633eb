/** Something that `despina cache` lists, and can remove. */
export interface CacheEntry {
  readonly kind: "download" | "partial" | "environment";
  readonly name: string;
  /** What else the user may call it, alone or with others. */
  readonly aliases: readonly string[];
  readonly detail: string;
  readonly folders: readonly string[];
  readonly lastUsed: Date;
  /** Why nothing is likely to need it again. */
  readonly waste: "superseded" | "outdated" | "unfinished" | undefined;
  /** Whether a server, a pull or an install holds it. */
  isLocked(): Promise<boolean>;
  /** False, with nothing removed, if one does. */
  remove(): Promise<boolean>;
}
