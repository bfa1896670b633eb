import { randomBytes } from "node:crypto";

export const REQUEST_ID_HEADER = "x-request-id";

/** What proxies and clouds put in their ids. Nothing in it means anything to a header, a log or a page. */
const SAFE_ID = /^[\w.:;/+=@|{}-]{1,128}$/;

const ENDINGS = Array.from({ length: 256 }, (_, low) => low.toString(16).padStart(2, "0"));

/** Names the request at the end of a log message's first line. Programs match such messages by their start. */
export function naming(requestId: string | undefined, message: string): string {
  return requestId ? message.replace(/$/m, () => ` (request_id ${requestId})`) : message;
}

/** Gives requests their ids. A random prefix keeps those of ports, replicas and restarts apart. */
export class RequestIds {
  readonly #prefix = randomBytes(8).toString("hex");
  /** All but the last two digits, so that most ids cost one concatenation. */
  #stem = "";
  #stems = 0;
  #low = ENDINGS.length;

  /** The client's own, if it sent one that is safe to echo and to log. */
  idFor(sent: string | readonly string[] | undefined): string {
    if (typeof sent === "string" && SAFE_ID.test(sent)) return sent;
    if (this.#low === ENDINGS.length) {
      this.#stem = [this.#prefix, (this.#stems++).toString(16).padStart(6, "0")].join("-");
      this.#low = 0;
    }
    return this.#stem + ENDINGS[this.#low++];
  }
}
