import type { JSX } from "preact";
import { useEffect, useRef, useState } from "preact/hooks";
import { forgetSecrets, secretHeaders } from "./api/secrets.ts";
import { useServer } from "./data/server.ts";
import { ModelPage } from "./model/page.tsx";
import { Overview } from "./overview/overview.tsx";
import { usePlace } from "./place.ts";
import { Problems } from "./ui/problems.tsx";

/** Starts afresh when the keys change, so that nothing stays on show which the new ones do not allow. */
export function App(): JSX.Element {
  const [session, setSession] = useState(0);
  return <Session key={session} onKeysChanged={() => setSession(session + 1)} />;
}

function Session({ onKeysChanged }: { onKeysChanged(): void }): JSX.Element {
  const { model, version } = usePlace();
  const server = useServer();
  const main = useRef<HTMLElement>(null);
  const shown = useRef(model);
  useEffect(() => {
    document.title = model ? `${model} · Despina` : "Despina";
    if (shown.current === model) return;
    shown.current = model;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [model]);
  const forget = (): void => {
    forgetSecrets();
    onKeysChanged();
  };

  return (
    <>
      <header class="bar">
        <a class="brand" href="#models">
          <img src="console/assets/icon.svg" alt="" width="26" height="26" />
          Despina
        </a>
        <span class="muted">{server.version}</span>
        <nav aria-label="Server">
          <span class={`state ${server.live ? "good" : "idle"}`}>
            {server.live ? "Live" : "Not connected"}
          </span>
          <a href="openapi.json">OpenAPI</a>
          {secretHeaders().length > 0 && (
            <button type="button" onClick={forget}>
              Forget key
            </button>
          )}
        </nav>
      </header>
      <main ref={main} class={server.errors.some(({ status }) => status === 0) ? "stale" : ""} tabIndex={-1}>
        <Problems errors={server.errors} onKeysChanged={onKeysChanged} />
        {server.known &&
          (model === undefined ? (
            <Overview server={server} />
          ) : (
            <ModelPage
              key={model}
              server={server}
              name={model}
              wanted={version}
              onKeysChanged={onKeysChanged}
            />
          ))}
      </main>
    </>
  );
}
