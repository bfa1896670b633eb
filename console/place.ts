import { useLayoutEffect, useState } from "preact/hooks";
import type { ModelId } from "./api/documents.ts";

/** Where in the console one is. It lives in the fragment, so the server has one page. */
export interface Place {
  readonly model: ModelId | undefined;
  readonly version: number | undefined;
  readonly isOpenApi: boolean;
  /** These two narrow the overview. */
  readonly filter: string;
  readonly state: string;
}

export const OPENAPI_LINK = "#openapi";

function link(fields: Readonly<Record<string, string>>): string {
  const given = Object.entries(fields).filter(([, value]) => value !== "");
  return `#${given.length > 0 ? new URLSearchParams(given) : "models"}`;
}

export function linkTo({ name, namespace }: ModelId, version?: number | null): string {
  return link({ model: name, namespace, version: String(version ?? "") });
}

export function overviewLink({ filter, state }: Pick<Place, "filter" | "state">): string {
  return link({ filter, state });
}

/** Changes the place without a step in the browser's history. */
export function replacePlace(fragment: string): void {
  history.replaceState(history.state, "", fragment);
  dispatchEvent(new Event("placechange"));
}

export function usePlace(): Place {
  const [fragment, setFragment] = useState(location.hash);
  useLayoutEffect(() => {
    const ended = new AbortController();
    for (const type of ["hashchange", "placechange"])
      addEventListener(type, () => setFragment(location.hash), { signal: ended.signal });
    return () => ended.abort();
  }, []);
  const fields = new URLSearchParams(fragment.slice(1));
  const field = (name: string): string => fields.get(name) ?? "";
  return {
    model: field("model") ? { name: field("model"), namespace: field("namespace") } : undefined,
    version: field("version") ? Number(field("version")) : undefined,
    isOpenApi: fragment === OPENAPI_LINK,
    filter: field("filter"),
    state: field("state"),
  };
}
