import type { JSX } from "preact";
import { useState } from "preact/hooks";
import { call, modelPath, toApiError } from "../api/client.ts";
import type { Server } from "../data/server.ts";

type Action = "load" | "unload";

export function Controls({
  server,
  name,
  serves,
}: {
  server: Server;
  name: string;
  serves: boolean;
}): JSX.Element {
  const [running, setRunning] = useState<Action | undefined>(undefined);
  const [failure, setFailure] = useState("");

  async function act(action: Action): Promise<void> {
    if (running || (action === "unload" && !confirm(`Unload ${name}? It will take no new requests.`))) return;
    setRunning(action);
    setFailure("");
    try {
      await call(`v2/repository/${modelPath(name)}/${action}`, null, "");
    } catch (thrown) {
      setFailure(`The ${action} failed: ${toApiError(thrown).message.split("\n", 1)[0]}`);
    }
    setRunning(undefined);
    server.refresh();
  }

  if (!server.controllable) {
    return <p class="muted hint">To load and unload here, start with --model-control-mode=explicit.</p>;
  }
  // Not `disabled`, which would drop the keyboard's focus.
  return (
    <>
      <div class="buttons">
        <button
          type="button"
          class={serves ? "" : "primary"}
          aria-disabled={!!running}
          onClick={() => act("load")}
        >
          {running === "load" ? "Loading…" : serves ? "Reload" : "Load"}
        </button>
        {serves && (
          <button type="button" class="danger" aria-disabled={!!running} onClick={() => act("unload")}>
            Unload
          </button>
        )}
      </div>
      {failure && (
        <p class="notice bad" role="alert">
          {failure}
        </p>
      )}
    </>
  );
}
