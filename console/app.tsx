import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { forgetSecrets, secretHeaders } from "./api/secrets.ts";
import { type Status, useServer } from "./data/server.ts";
import { ModelPage } from "./model/page.tsx";
import { OpenApiPage } from "./openapi.tsx";
import { Overview } from "./overview/overview.tsx";
import { OPENAPI_LINK, overviewLink, usePlace } from "./place.ts";
import { useScrollMemory } from "./scroll.ts";
import { Problems } from "./ui/problems.tsx";

const STATUSES: Record<Status, { readonly label: string; readonly tone: string; readonly notice?: string }> =
  {
    connecting: { label: "Connecting", tone: "idle" },
    refused: { label: "Needs a key", tone: "idle" },
    away: { label: "Not connected", tone: "idle" },
    starting: { label: "Starting", tone: "busy" },
    serving: { label: "Live", tone: "good" },
    leaving: {
      label: "Stopping",
      tone: "busy",
      notice:
        "The server is about to stop. It says that it is not ready, and answers requests until its delay ends.",
    },
    stopping: {
      label: "Stopping",
      tone: "busy",
      notice: "The server is stopping. It finishes the requests that it has accepted, and refuses new ones.",
    },
  };

/** Starts afresh when the keys change, so that nothing stays on show which the new ones do not allow. */
export function App(): JSX.Element {
  const [session, setSession] = useState(0);
  return <Session key={session} onKeysChanged={() => setSession(session + 1)} />;
}

function Session({ onKeysChanged }: { onKeysChanged(): void }): JSX.Element {
  const place = usePlace();
  const { model, isOpenApi } = place;
  const server = useServer();
  const title = isOpenApi ? "OpenAPI" : model?.name;
  const page = JSON.stringify([isOpenApi, model]);
  const overview = useRef(overviewLink(place));
  if (title === undefined) overview.current = overviewLink(place);

  const main = useRef<HTMLElement>(null);
  const shown = useRef(page);
  useScrollMemory(page);
  useEffect(() => {
    document.title = title ? `${title} · Despina` : "Despina";
    if (shown.current !== page) main.current?.focus({ preventScroll: true });
    shown.current = page;
  }, [page]);
  const forget = (): void => {
    forgetSecrets();
    onKeysChanged();
  };

  function content(): JSX.Element {
    const shared = { server, onKeysChanged };
    if (isOpenApi) return <OpenApiPage onKeysChanged={onKeysChanged} />;
    if (!model) return <Overview place={place} {...shared} />;
    return <ModelPage key={page} model={model} wanted={place.version} back={overview.current} {...shared} />;
  }

  const { label, tone, notice } = STATUSES[server.status];
  return (
    <>
      <header class="bar">
        <a class="brand" href="#models">
          <img src="console/assets/icon.svg" alt="" width="26" height="26" />
          Despina
        </a>
        <span class="muted">{server.version}</span>
        <nav aria-label="Server">
          <span class={`state ${tone}`}>{label}</span>
          <a href={OPENAPI_LINK}>OpenAPI</a>
          {secretHeaders().length > 0 && (
            <button type="button" onClick={forget}>
              Forget key
            </button>
          )}
        </nav>
      </header>
      <main ref={main} class={server.status === "away" ? "stale" : ""} tabIndex={-1}>
        {!isOpenApi && <Problems errors={server.errors} onKeysChanged={onKeysChanged} />}
        {notice && (
          <p class="notice busy" role="alert">
            {notice}
          </p>
        )}
        {(server.known || isOpenApi) && content()}
      </main>
    </>
  );
}
