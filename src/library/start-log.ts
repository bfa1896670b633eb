import { ServerLog } from "../base/server-log.ts";
import { StatusError, toStatus } from "../base/status.ts";

const MAX_REASONS = 20;

/** A server that fails to start points at its log. A program needs those reasons in the error. */
export class StartLog extends ServerLog {
  #reasons: string[] | undefined = [];

  override error(message: string): void {
    if (this.#reasons && this.#reasons.length < MAX_REASONS) this.#reasons.push(message);
    super.error(message);
  }

  async explaining(start: Promise<void>): Promise<void> {
    try {
      await start;
    } catch (failure) {
      const { code, message } = toStatus(failure);
      throw new StatusError(code, [...(this.#reasons ?? []), message].join("\n"));
    } finally {
      this.#reasons = undefined;
    }
  }
}
