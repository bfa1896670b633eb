import { useEffect, useRef, useState } from "preact/hooks";
import { ApiError, call, eventsOf, messageIn } from "../api/client.ts";
import { size } from "../ui/format.ts";
import type { Answer, StreamedAnswer } from "./answer/answer.ts";
import type { Encoded } from "./request.ts";

/** A stream is drawn no more often, however fast it comes. */
const DRAW_INTERVAL_MS = 100;
/** A model may have an output named "error", but its responses start with its name. */
const ERROR_EVENT = '{"error":';

/** Makes the answer from a whole body, or is the answer that a stream's events go into. */
export type Receiver = ((body: Uint8Array<ArrayBuffer>, headers: Headers) => Answer) | StreamedAnswer;

export interface Outcome {
  readonly state: "running" | "done" | "stopped" | "failed";
  readonly answer?: Answer;
  /** From sending the request to its answer's last byte. */
  readonly elapsedUs: number;
  readonly error?: ApiError;
}

export interface Sender {
  readonly outcome: Outcome | undefined;
  /** Resolves to how it ended, or to undefined if another request or `clear` took its place. */
  send(request: Encoded, receiver: Receiver): Promise<Outcome | undefined>;
  stop(): void;
  clear(): void;
}

/** One request at a time. Leaving the page cancels it. */
export function useSender(): Sender {
  const [outcome, setOutcome] = useState<Outcome | undefined>(undefined);
  const current = useRef<AbortController | undefined>(undefined);
  const stop = (): void => current.current?.abort();
  useEffect(() => stop, []);

  function clear(): void {
    stop();
    current.current = undefined;
    setOutcome(undefined);
  }

  async function send(request: Encoded, receiver: Receiver): Promise<Outcome | undefined> {
    stop();
    const own = new AbortController();
    current.current = own;
    const show = (next: Outcome): void => {
      if (current.current === own) setOutcome(next);
    };
    const ended = await exchange(request, receiver, own.signal, show);
    own.abort();
    show(ended);
    return current.current === own ? ended : undefined;
  }
  return { outcome, send, stop, clear };
}

async function exchange(
  request: Encoded,
  receiver: Receiver,
  signal: AbortSignal,
  show: (outcome: Outcome) => void,
): Promise<Outcome> {
  const answer = typeof receiver === "function" ? undefined : receiver;
  const running = (): void => show({ state: "running", answer, elapsedUs: 0 });
  running();
  const startMs = performance.now();
  const sinceUs = (): number => (performance.now() - startMs) * 1000;
  let response: Response | undefined;
  let timer: number | undefined;
  try {
    response = await call(request.url, signal, request.body, request.headers);
    const { status, headers } = response;
    if (typeof receiver === "function") {
      const body = new Uint8Array(await response.arrayBuffer());
      const elapsedUs = sinceUs();
      return { state: "done", answer: understood(status, () => receiver(body, headers)), elapsedUs };
    }
    for await (const events of eventsOf(response)) {
      for (const event of events) {
        if (event.startsWith(ERROR_EVENT)) throw new ApiError(status, messageIn(event) ?? event);
        understood(status, () => receiver.add(event, sinceUs()));
      }
      timer ??= setTimeout(() => {
        timer = undefined;
        running();
      }, DRAW_INTERVAL_MS);
    }
    return { state: "done", answer, elapsedUs: sinceUs() };
  } catch (thrown) {
    const elapsedUs = sinceUs();
    const error = thrown instanceof ApiError ? thrown : await brokenOff(request, response, signal);
    return signal.aborted
      ? { state: "stopped", answer, elapsedUs }
      : { state: "failed", answer, elapsedUs, error };
  } finally {
    clearTimeout(timer);
  }
}

function understood<T>(status: number, read: () => T): T {
  try {
    return read();
  } catch (thrown) {
    throw new ApiError(
      status,
      `The server answered with HTTP ${status}, but the page cannot read it: ${thrown}`,
    );
  }
}

/** A browser tells no more than that a request failed, so the server is asked whether it is there. */
async function brokenOff(
  { body }: Encoded,
  response: Response | undefined,
  signal: AbortSignal,
): Promise<ApiError> {
  if (response) return new ApiError(response.status, "The answer broke off before its end.");
  const isThere = await call("v2/health/live", AbortSignal.any([signal, AbortSignal.timeout(5000)])).then(
    () => true,
    (thrown) => thrown instanceof ApiError,
  );
  if (!isThere) return new ApiError(0, "The server cannot be reached.");
  return new ApiError(
    0,
    `The server is up, but this request${body instanceof Blob ? ` of ${size(body.size)}` : ""} was cut off. ` +
      "It may be over --http-max-input-size or a proxy's limit, or its file may have changed since it was chosen.",
  );
}
