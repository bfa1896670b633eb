import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, call, eventsOf, toApiError } from "../api/client.ts";
import { isRecord, ONE_LINE, parseExact, write } from "../data/json.ts";
import type { ModelRequest } from "./request.ts";

/** A stream may never end, so only its latest responses are kept. */
const MOST_RESPONSES = 500;

export interface Outcome {
  readonly state: "running" | "done" | "stopped" | "failed";
  readonly streams: boolean;
  readonly responses: readonly unknown[];
  readonly count: number;
  readonly elapsedUs: number;
  readonly error?: ApiError;
}

export interface Sender {
  readonly outcome: Outcome | undefined;
  send(request: ModelRequest): Promise<void>;
  stop(): void;
}

/** One request at a time. Leaving the page cancels it. */
export function useSender(): Sender {
  const [outcome, setOutcome] = useState<Outcome | undefined>(undefined);
  const current = useRef<AbortController | undefined>(undefined);
  const stop = (): void => current.current?.abort();
  useEffect(() => stop, []);

  async function send({ url, body, streams }: ModelRequest): Promise<void> {
    stop();
    const own = new AbortController();
    current.current = own;
    const text = write(body, ONE_LINE);
    const startMs = performance.now();
    let responses: unknown[] = [];
    let count = 0;
    function report(state: Outcome["state"], error?: ApiError): void {
      const elapsedUs = (performance.now() - startMs) * 1000;
      if (current.current === own) setOutcome({ state, streams, responses, count, elapsedUs, error });
    }
    report("running");
    try {
      const answer = await call(url, own.signal, text);
      for await (const texts of streams ? eventsOf(answer) : [[await answer.text()]]) {
        const arrived = texts.map(parseExact);
        const good = arrived.filter((response) => !isError(response));
        responses = [...responses, ...good].slice(-MOST_RESPONSES);
        count += good.length;
        const failed = arrived.find(isError);
        if (failed) throw new ApiError(answer.status, failed.error);
        report("running");
      }
      report("done");
    } catch (thrown) {
      if (own.signal.aborted) report("stopped");
      else report("failed", toApiError(thrown));
      own.abort();
    }
  }
  return { outcome, send, stop };
}

/** A model may have an output named "error". */
function isError(response: unknown): response is { error: string } {
  return isRecord(response) && !("model_name" in response) && typeof response.error === "string";
}
