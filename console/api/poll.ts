import { useEffect, useRef, useState } from "preact/hooks";
import { type ApiError, toApiError } from "./client.ts";

const TIMEOUT_MS = 15_000;

export interface Polled<T> {
  /** The latest answer, which outlasts an error that is not a refusal. */
  readonly value: T | undefined;
  readonly error: ApiError | undefined;
  /** Asks as soon as no request is under way, and resolves with that answer, if one comes. */
  refresh(): Promise<T | undefined>;
}

/**
 * Asks again and again, one request at a time, and not while the tab is hidden. A refusal ends it, since
 * only another key could change the answer. `ask` is read once: give the component a `key` to change it.
 */
export function usePoll<T>(ask: (signal: AbortSignal) => Promise<T>, intervalMs: number): Polled<T> {
  const [state, setState] = useState<Omit<Polled<T>, "refresh">>({ value: undefined, error: undefined });
  const waiting = useRef<((value: T | undefined) => void)[]>([]).current;
  const wake = useRef(() => {});
  useEffect(() => {
    const ended = new AbortController();
    let timer: number | undefined;
    let isAsking = false;
    async function poll(isWanted: boolean): Promise<void> {
      if (isAsking || ended.signal.aborted) return;
      clearTimeout(timer);
      isAsking = true;
      const answered = waiting.splice(0);
      let value: T | undefined;
      let error: ApiError | undefined;
      if (isWanted || !document.hidden) {
        try {
          value = await ask(AbortSignal.any([ended.signal, AbortSignal.timeout(TIMEOUT_MS)]));
        } catch (thrown) {
          error = toApiError(thrown);
        }
        if (ended.signal.aborted) return;
        setState((last) => ({ value: error && !error.isRefusal ? last.value : value, error }));
      }
      isAsking = false;
      for (const resolve of answered) resolve(value);
      if (waiting.length > 0) void poll(true);
      else if (!error?.isRefusal) timer = setTimeout(poll, intervalMs, false);
    }
    wake.current = () => void poll(true);
    wake.current();
    return () => {
      ended.abort();
      clearTimeout(timer);
    };
  }, []);
  const refresh = (): Promise<T | undefined> =>
    new Promise((resolve) => {
      waiting.push(resolve);
      wake.current();
    });
  return { ...state, refresh };
}

/** Refreshes a slow poll when a faster one shows that its answer has changed. */
export function useRefresh(polled: Polled<unknown>, sign: string | number | undefined): void {
  const seen = useRef(sign);
  useEffect(() => {
    if (seen.current !== undefined && seen.current !== sign && !polled.error?.isRefusal)
      void polled.refresh();
    seen.current = sign;
  }, [sign]);
}
