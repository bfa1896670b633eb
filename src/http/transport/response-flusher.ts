import type { ServerResponse } from "node:http";

/**
 * Ends the answers that become ready together one straight after another. Each write may have to wake its
 * reader, which costs more than the write; a reader that is still awake from the last costs nothing.
 */
export class ResponseFlusher {
  #waiting: (readonly [ServerResponse, Buffer])[] = [];

  end(response: ServerResponse, body: Buffer): void {
    if (this.#waiting.push([response, body]) === 1) process.nextTick(this.#leave);
  }

  readonly #leave = (): void => {
    const leaving = this.#waiting;
    this.#waiting = [];
    for (const [response, body] of leaving) response.end(body);
  };
}
