import type { JSX } from "preact";
import { fetchJson } from "./api/client.ts";
import { usePoll } from "./api/poll.ts";
import { Save } from "./request/save.tsx";
import { Panel } from "./ui/parts.tsx";
import { Problems } from "./ui/problems.tsx";

interface OpenApiDocument {
  readonly paths: Record<string, Record<string, { readonly summary: string; readonly "x-internal"?: true }>>;
}

/** A page, because a plain link to the document could not carry the key. */
export function OpenApiPage({ onKeysChanged }: { onKeysChanged(): void }): JSX.Element {
  const { value, error } = usePoll((signal) => fetchJson<OpenApiDocument>("openapi.json", signal), 60_000);
  const routes = Object.entries(value?.paths ?? {}).flatMap(([path, methods]) =>
    Object.entries(methods)
      .filter(([, operation]) => !operation["x-internal"])
      .map(([method, { summary }]) => ({ route: `${method.toUpperCase()} ${path}`, summary })),
  );
  const save = (
    <div class="buttons">
      <span class="muted">openapi.json</span>
      <Save what="the document" fileName="openapi.json" text={() => JSON.stringify(value, null, 2)} />
    </div>
  );
  return (
    <>
      <h1>OpenAPI</h1>
      <Problems errors={[error]} onKeysChanged={onKeysChanged} />
      {value && (
        <Panel title="Routes" aside={save}>
          <dl class="routes">
            {routes.map(({ route, summary }) => (
              <div key={route}>
                <dt>{route}</dt>
                <dd class="muted">{summary}</dd>
              </div>
            ))}
          </dl>
        </Panel>
      )}
    </>
  );
}
