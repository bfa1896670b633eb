import { invalid, quote } from "../base/status.ts";

/** A model on the hub. */
export interface Reference {
  /** `OWNER/NAME`, or `NAME` for the oldest models. */
  readonly id: string;
  /** A branch, a tag or a commit. */
  readonly revision: string;
  /** Which of its GGUF models: a quantisation, or a file's name. */
  readonly quant?: string | undefined;
}

export const PREFIX = "hf:";
export const DEFAULT_REVISION = "main";

/** Parts that are safe in an address and as the names of folders. */
export function isModelId(text: string): boolean {
  return /^(\w[\w.-]{0,95}\/)?\w[\w.-]{0,95}$/.test(text) && !/--|\.\./.test(text);
}

export function isCommit(text: string): boolean {
  return /^[\da-f]{40}$/.test(text);
}

export function parseReference(text: string): Reference {
  // The quantisation may come before the revision or after it.
  const [, id = "", before, revision = DEFAULT_REVISION, after] =
    /^hf:(?:\/\/)?([^:@]*)(?::([^:@]+))?(?:@([^:]*)(?::([^:@]+))?)?$/.exec(text) ?? [];
  if (!isModelId(id) || !/^\w[\w./+-]{0,79}$/.test(revision) || (before && after)) {
    throw invalid(`${quote(text)} is not the name of a hub model. Write hf:OWNER/NAME[:QUANT][@REVISION].`);
  }
  return { id, revision, quant: before ?? after };
}

export function labelOf({ id, revision }: Reference): string {
  return `${PREFIX}${id}${revision === DEFAULT_REVISION ? "" : `@${revision}`}`;
}
