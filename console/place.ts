import { useEffect, useState } from "preact/hooks";

/** Where in the console one is. It lives in the fragment, so the server has one page. */
export interface Place {
  readonly model: string | undefined;
  readonly version: number | undefined;
}

export function linkTo(model: string, version?: number): string {
  return `#${new URLSearchParams({ model, ...(version !== undefined && { version: String(version) }) })}`;
}

export function usePlace(): Place {
  const [fragment, setFragment] = useState(location.hash);
  useEffect(() => {
    const follow = (): void => setFragment(location.hash);
    follow();
    addEventListener("hashchange", follow);
    return () => removeEventListener("hashchange", follow);
  }, []);
  const fields = new URLSearchParams(fragment.slice(1));
  const version = fields.get("version");
  return { model: fields.get("model") || undefined, version: version ? Number(version) : undefined };
}
