import { useRef } from "preact/hooks";
import { type ApiError, fetchJson } from "../api/client.ts";
import type { Activity, IndexEntry } from "../api/documents.ts";
import { usePoll } from "../api/poll.ts";
import { extended, type History } from "./history.ts";
import { type Row, rowsOf } from "./rows.ts";

/** The server, as far as the page knows it. */
export interface Server {
  /** Whether it has told anything. */
  readonly known: boolean;
  readonly live: boolean;
  readonly version: string | undefined;
  readonly memoryBytes: number | null;
  readonly isAdmin: boolean;
  /** Whether its control mode lets clients load and unload. */
  readonly controllable: boolean;
  readonly rows: readonly Row[];
  readonly history: History;
  readonly errors: readonly ApiError[];
  refresh(): void;
}

export function useServer(): Server {
  const history = useRef<History>([]);
  const metadata = usePoll((signal) => fetchJson<{ version: string }>("v2", signal), 60_000);
  const activity = usePoll(async (signal) => {
    const answer = await fetchJson<Activity>("console/internal/activity", signal);
    history.current = extended(history.current, answer);
    return answer;
  }, 1000);
  // Less often, because each answer lists the repositories, which may be in S3.
  const index = usePoll((signal) => fetchJson<IndexEntry[]>("v2/repository/index", signal, ""), 3000);
  return {
    known: activity.value !== undefined || index.value !== undefined,
    live: activity.value !== undefined && !activity.error,
    version: metadata.value?.version,
    memoryBytes: activity.value?.memoryBytes ?? null,
    isAdmin: index.value !== undefined,
    controllable: activity.value?.controllable ?? false,
    rows: rowsOf(index.value ?? [], activity.value?.models ?? []),
    history: history.current,
    errors: [activity.error, index.error].filter((error) => error !== undefined),
    refresh() {
      activity.refresh();
      index.refresh();
    },
  };
}
