import { messageOf, StatusError } from "../../base/status.ts";
import type { CloudLocation } from "./location.ts";

const DISK_CODES = /^E(NOSPC|DQUOT|ROFS|ACCES|PERM|IO|FBIG|NOENT|NOTDIR|EXIST|MFILE)$/;
const CERTIFICATE_CODES = /CERT|UNABLE_TO_VERIFY/;

/** An object is no longer the one that was listed. */
export class ObjectChanged extends Error {}

/** The credentials gave no access token. The SDK's message is left out: it can hold what a credential program printed. */
export class NoToken extends StatusError {
  /** `code` is the SDK's short name for the reason. */
  constructor(code: string | undefined, remedy: string) {
    super("UNAVAILABLE", `the credentials gave no access token${code ? ` (${code})` : ""}. ${remedy}`);
  }
}

/** SDKs drop the system call from the errors of the network. */
export function isDiskFailure(thrown: unknown): boolean {
  const { code = "", syscall = "connect" } = thrown as NodeJS.ErrnoException;
  return DISK_CODES.test(code) && syscall !== "connect";
}

/** Enough of a message from elsewhere. Later lines hold request ids and times, which differ with each poll. */
export function firstLine(thrown: unknown): string {
  const [line = ""] = messageOf(thrown).trim().split("\n");
  return line.trim().slice(0, 500) || String((thrown as NodeJS.ErrnoException).code);
}

export interface Diagnosis {
  readonly cause: string;
  readonly remedy: string;
}

/**
 * `doing` completes "cannot". The text stays the same for the same fault, so that polls log it once.
 * `ofStore` counts unless the fault is one that all stores have in common.
 */
export function explained(
  doing: string,
  location: CloudLocation,
  thrown: unknown,
  ofStore: Diagnosis = { cause: firstLine(thrown), remedy: "" },
): StatusError {
  const { cause, remedy } = { ...ofStore, ...common(thrown, location) };
  const message = `cannot ${doing}: ${cause.replace(/\.$/, "")}. ${remedy}`.trimEnd();
  return new StatusError("UNAVAILABLE", message, { cause: thrown });
}

function common(thrown: unknown, { mountVariable }: CloudLocation): Partial<Diagnosis> {
  const { code = "" } = thrown as NodeJS.ErrnoException;
  if (thrown instanceof StatusError) return { cause: thrown.message, remedy: "" };
  if (isDiskFailure(thrown)) {
    return {
      cause: messageOf(thrown).replace(/, \w+ '.*/s, ""),
      remedy: `Models are copied below ${mountVariable}, or else TMPDIR: name a writable folder with room.`,
    };
  }
  if (code === "ENAMETOOLONG") return { remedy: "Give the object a shorter key." };
  if (CERTIFICATE_CODES.test(code)) {
    return {
      remedy:
        "The store's certificate must fit its name. If your own authority signed it, set NODE_EXTRA_CA_CERTS.",
    };
  }
  return {};
}
