/** What a NAS, an operating system or an archiver puts in any folder: thumbnails, deleted files, snapshots. */
const SYSTEM_FILE = new RegExp(
  "^(@eaDir|@tmp|@sharebin|[#@]recycle|[#@~.]snapshots?|@Recently-Snapshot|\\.@__thumb|\\$RECYCLE\\.BIN|" +
    "System Volume Information|Thumbs\\.db|desktop\\.ini|lost\\+found|\\.Trash(es|-\\d+)|\\.nfs[\\da-f]+|" +
    "__MACOSX|\\.DS_Store|\\.AppleDouble|\\._.*)$",
  "i",
);
/** Vim probes a folder with `4913`. */
const TOOL_FILE = /^(__pycache__|\.ipynb_checkpoints|4913|\..*\.sw[a-p]|.*~|\.#.*|#.*#)$/;

export function isSystemFile(name: string): boolean {
  return SYSTEM_FILE.test(name);
}

/** Inside a model's folder: no part of the model, so its coming and going is no change. */
export function isByproduct(name: string): boolean {
  return isSystemFile(name) || TOOL_FILE.test(name);
}

/** Beside models: no model. */
export function isClutter(name: string): boolean {
  return isSystemFile(name) || /^(\..*|__pycache__|node_modules)$/s.test(name);
}

/** Whether a folder with these entries is a virtual environment or one of conda's. */
export function isEnvironment(names: readonly string[]): boolean {
  return names.includes("pyvenv.cfg") || names.includes("conda-meta");
}
