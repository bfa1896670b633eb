import { useEffect, useState } from "preact/hooks";
import { type ApiError, toApiError } from "./client.ts";

const TIMEOUT_MS = 15_000;

export interface Polled<T> {
  /** The latest answer, which outlasts an error that is not a refusal. */
  readonly value: T | undefined;
  readonly error: ApiError | undefined;
  refresh(): void;
}

/**
 * Asks again and again, one request at a time, and not while the tab is hidden. A refusal ends it, since
 * only another key could change the answer. `ask` is read once: give the component a `key` to change it.
 */
export function usePoll<T>(ask: (signal: AbortSignal) => Promise<T>, intervalMs: number): Polled<T> {
  const [state, setState] = useState<Omit<Polled<T>, "refresh">>({ value: undefined, error: undefined });
  const [round, setRound] = useState(0);
  useEffect(() => {
    const ended = new AbortController();
    let timer: number | undefined;
    async function poll(first: boolean): Promise<void> {
      try {
        if (first || !document.hidden) {
          const value = await ask(AbortSignal.any([ended.signal, AbortSignal.timeout(TIMEOUT_MS)]));
          if (!ended.signal.aborted) setState({ value, error: undefined });
        }
      } catch (thrown) {
        if (ended.signal.aborted) return;
        const error = toApiError(thrown);
        setState(({ value }) => ({ value: error.isRefusal ? undefined : value, error }));
        if (error.isRefusal) return;
      }
      if (!ended.signal.aborted) timer = setTimeout(poll, intervalMs, false);
    }
    void poll(true);
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, [round]);
  return { ...state, refresh: () => setRound((count) => count + 1) };
}
