import { useRef } from "preact/hooks";
import { type ApiError, fetchJson } from "../api/client.ts";
import type { Activity, Index, IndexedModel, Phase } from "../api/documents.ts";
import { ACTIVITY, INDEX } from "../api/keys.ts";
import { type Polled, usePoll, useRefresh } from "../api/poll.ts";
import { extended, type History } from "./history.ts";
import { type Row, rowsOf } from "./rows.ts";

export type Status = Phase | "connecting" | "refused" | "away";

/** The server, as far as the page knows it. */
export interface Server {
  /** Whether it has told enough to draw a page. */
  readonly known: boolean;
  readonly status: Status;
  readonly version: string | undefined;
  readonly memoryBytes: number | null;
  readonly isAdmin: boolean;
  /** Whether the key is kept to a list of models. */
  readonly hasList: boolean;
  /** Whether its control mode lets clients load and unload. */
  readonly controllable: boolean;
  readonly loadsOnDemand: boolean;
  readonly rows: readonly Row[];
  /** Why a model may have no row although it exists. Undefined if the rows are complete. */
  readonly gap: string | undefined;
  readonly history: History;
  readonly errors: readonly ApiError[];
  /** Resolves once the page knows what is true now. */
  refresh(): Promise<readonly IndexedModel[] | undefined>;
}

export function useServer(): Server {
  const history = useRef<History>([]);
  const metadata = usePoll((signal) => fetchJson<{ version: string }>("v2", signal), 60_000);
  const activity = usePoll(async (signal) => {
    const answer = await fetchJson<Activity>(ACTIVITY, signal);
    history.current = extended(history.current, answer);
    return answer;
  }, 1000);
  // Less often, because each answer lists the repositories, which may be in S3.
  const index = usePoll((signal) => fetchJson<Index>(INDEX, signal), 3000);
  const status = statusOf(activity);
  useRefresh(
    index,
    activity.value?.models.map((each) => [each.generation, each.ready, each.restarts]).join(),
  );
  useRefresh(metadata, String(status === "away"));

  const rows = rowsOf(index.value, activity.value);
  return {
    known: activity.value !== undefined || (activity.error !== undefined && index.value !== undefined),
    status,
    version: metadata.value?.version,
    memoryBytes: activity.value?.memoryBytes ?? null,
    isAdmin: index.value !== undefined,
    hasList: activity.value?.hasList ?? false,
    controllable: activity.value?.controllable ?? false,
    loadsOnDemand: activity.value?.loadsOnDemand ?? false,
    rows: rows.map((row) => {
      if (status === "away") return { ...row, state: "Unknown" };
      return status === "stopping" && row.state === "Ready" ? { ...row, state: "Stopping" } : row;
    }),
    gap: gapIn(index, activity.value),
    history: history.current,
    errors: [activity.error, index.error].filter((error) => error !== undefined),
    refresh: async () => (await Promise.all([index.refresh(), activity.refresh()]))[0]?.models,
  };
}

function statusOf({ value, error }: Polled<Activity>): Status {
  if (error) return error.isRefusal ? "refused" : "away";
  return value?.phase ?? "connecting";
}

function gapIn({ value, error }: Polled<Index>, activity: Activity | undefined): string | undefined {
  if (!value && !error) return "Reading the repositories…";
  if (activity?.hasList) return `This key sees only the ${value ? "" : "loaded "}models on its list.`;
  if (error?.isRefusal) return "Without access to administration, only loaded models show.";
  return error && "The repositories could not be read, so models may be missing.";
}
