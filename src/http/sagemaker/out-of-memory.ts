import type { StatusError } from "../../base/status.ts";
import { HTTP_STATUS } from "../transport/status.ts";

/** SageMaker then unloads other models, and tries again. */
const INSUFFICIENT_STORAGE = 507;

/** Runtimes say it only in words. The kernel says it with SIGKILL. */
const SHORTAGE = new RegExp(
  [
    "out[ _]?of[ _]?memory",
    "MemoryError",
    "bad_alloc",
    "(?:failed to|cannot|can't) allocate memory",
    "(?:Dst|Src) tensor is not initialized",
    "CU(?:BLAS|DNN)_STATUS_(?:ALLOC_FAILED|NOT_INITIALIZED)",
    "No space left on device",
    "\\bOOM\\b",
    "\\bSIGKILL\\b",
  ].join("|"),
  "i",
);

/** Of a model or a tensor. With its colons, 'std::bad_alloc' is none. */
const QUOTED_NAME = /'[^'\s:]*'/g;

function tellsOfShortage(message: string): boolean {
  return SHORTAGE.test(message.replace(QUOTED_NAME, ""));
}

export function loadStatus({ code, message }: StatusError): number {
  if (code === "ALREADY_EXISTS") return 409;
  return tellsOfShortage(message) ? INSUFFICIENT_STORAGE : HTTP_STATUS[code];
}

/** The refusal of a bad request repeats the client's words, which must not get models unloaded. */
export function invokeStatus({ code, message }: StatusError): number {
  const isClients = code === "INVALID_ARG" || code === "NOT_FOUND";
  return !isClients && tellsOfShortage(message) ? INSUFFICIENT_STORAGE : HTTP_STATUS[code];
}
