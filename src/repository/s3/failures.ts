import { messageOf, StatusError } from "../../base/status.ts";

/** What the SDK, the network and the disk throw. */
interface SdkError {
  readonly name?: string;
  readonly code?: string;
  readonly $metadata?: { readonly httpStatusCode?: number };
}

const DISK_CODES = /^E(NOSPC|DQUOT|ROFS|ACCES|PERM|IO|FBIG|NOENT|NOTDIR|EXIST|MFILE)$/;
const CERTIFICATE_CODES = /CERT|UNABLE_TO_VERIFY/;

/** An object is no longer the one that was listed. */
export class ObjectChanged extends Error {}

export function statusOf(thrown: unknown): number | undefined {
  return (thrown as SdkError).$metadata?.httpStatusCode;
}

export function isDiskFailure(thrown: unknown): boolean {
  const { code = "", syscall } = thrown as NodeJS.ErrnoException;
  return DISK_CODES.test(code) && syscall !== "connect";
}

/** `doing` completes "cannot". The text stays the same for the same fault, so that polls log it once. */
export function explained(doing: string, thrown: unknown, isSigned = true): StatusError {
  const { name, code } = thrown as SdkError;
  const cause = causeOf(thrown, name, code).replace(/\.$/, "");
  const remedy = thrown instanceof StatusError ? "" : ` ${remedyFor(thrown, isSigned)}`;
  return new StatusError("UNAVAILABLE", `cannot ${doing}: ${cause}.${remedy}`, { cause: thrown });
}

function causeOf(thrown: unknown, name: string | undefined, code: string | undefined): string {
  if (name === "TimeoutError" && !code) return "the store did not answer in time";
  // Its message can hold what a credential process printed.
  if (name === "CredentialsProviderError") return "the credentials could not be renewed";
  if (isDiskFailure(thrown)) return messageOf(thrown).replace(/, \w+ '.*/s, "");
  const message = messageOf(thrown).split("\n")[0] || String(code);
  const status = statusOf(thrown);
  return status ? `${name} (${status}): ${message}` : message;
}

function remedyFor(thrown: unknown, isSigned: boolean): string {
  const { name = "", code = "" } = thrown as SdkError;
  const status = statusOf(thrown) ?? 0;
  if (isDiskFailure(thrown)) {
    return "Models are copied below TRITON_AWS_MOUNT_DIRECTORY, or else TMPDIR: name a writable folder with room.";
  }
  if (code === "ENAMETOOLONG") return "Give the object a shorter key.";
  if (CERTIFICATE_CODES.test(code)) {
    return "The store's certificate must fit its name. If your own authority signed it, set NODE_EXTRA_CA_CERTS.";
  }
  if (name === "NoSuchBucket") return "Correct the bucket's name. A host before it needs its port.";
  if (name === "InvalidObjectState") return "Restore the object from its archive, or delete it.";
  if (name === "RequestTimeTooSkewed") return "Set this machine's clock.";
  if (/Redirect|AuthorizationHeaderMalformed|Region/.test(name))
    return "Set AWS_REGION to the bucket's region.";
  if (status === 401 || status === 403 || /Token|Credentials/.test(name)) {
    return isSigned
      ? "Check the credentials, and that they allow s3:ListBucket and s3:GetObject there."
      : "No credentials were found: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or check the profile or role.";
  }
  return "Check that the store is up and in reach at that address. One that speaks TLS is s3://https://HOST:PORT/.";
}
