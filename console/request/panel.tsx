import type { JSX } from "preact";
import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import type { ModelUse, Task } from "../../src/http/console/documents.ts";
import { fetchJson, modelPath } from "../api/client.ts";
import type { ModelConfig } from "../api/documents.ts";
import { usePoll } from "../api/poll.ts";
import { Panel } from "../ui/parts.tsx";
import { FormView, INCOMPLETE } from "./form.tsx";
import { Chat } from "./forms/chat.tsx";
import { taskForm } from "./forms/tasks.ts";
import { tensorForm } from "./forms/tensors.ts";
import { keep, kept } from "./kept.ts";
import type { ModelRequest } from "./request.ts";
import { Snippets } from "./snippets/snippets.tsx";

type Way = Task | "tensors";

const NAMES: Record<Way, string> = {
  chat: "Chat",
  complete: "Complete",
  rerank: "Rerank",
  embed: "Embed",
  classify: "Classify",
  findEntities: "Entities",
  classifyImage: "Picture",
  embedImage: "Picture",
  transcribe: "Recording",
  tensors: "Tensors",
};

const UNKNOWN_USE: ModelUse = { tasks: [], labels: [], example: [], versions: [] };

interface RequestPanelProps {
  readonly config: ModelConfig;
  readonly version: number;
  onKeysChanged(): void;
}

export function RequestPanel({ config, version, onKeysChanged }: RequestPanelProps): JSX.Element | null {
  const configText = useMemo(() => JSON.stringify(config), [config]);
  // Polled, because a reload may change the labels or the chat template alone.
  const { value, error, refresh } = usePoll(
    (signal) => fetchJson<ModelUse>(`console/internal/${modelPath(config.name, version)}/use`, signal),
    10_000,
  );
  const askedFor = useRef(configText);
  useEffect(() => {
    if (askedFor.current !== configText) refresh();
    askedFor.current = configText;
  }, [configText]);
  const use = value ?? (error && UNKNOWN_USE);
  const useText = useMemo(() => JSON.stringify(use), [use]);
  // New forms would read their fields again, which may be large.
  const model = useMemo(() => use && { config, version, use }, [configText, useText]);
  return model ? <Forms model={model} onKeysChanged={onKeysChanged} /> : null;
}

interface FormsProps {
  readonly model: { readonly config: ModelConfig; readonly version: number; readonly use: ModelUse };
  onKeysChanged(): void;
}

function Forms({ model, onKeysChanged }: FormsProps): JSX.Element {
  const { config, version, use } = model;
  const ways: Way[] = [...use.tasks, "tensors"];
  const [chosen, setChosen] = useState(kept<Way>(config.name, "way"));
  const isHighest = use.versions.every((other) => other <= version);
  const way = ways.find((each) => each === chosen) ?? (isHighest ? use.tasks[0] : undefined) ?? "tensors";
  const [request, setRequest] = useState<ModelRequest | string>(INCOMPLETE);
  const form = useMemo(() => {
    if (way === "chat") return undefined;
    return way === "tensors" ? tensorForm(config, version, use) : taskForm(way, config, use);
  }, [model, way]);

  function choose(next: Way): void {
    keep(config.name, "way", next);
    setChosen(next);
  }
  const choices = ways.length > 1 && (
    <fieldset class="choices" aria-label="Form">
      {ways.map((each) => (
        <button key={each} type="button" aria-pressed={each === way} onClick={() => choose(each)}>
          {NAMES[each]}
        </button>
      ))}
    </fieldset>
  );
  const shared = { model: config.name, onRequest: setRequest, onKeysChanged };
  return (
    <div class="columns uneven">
      <Panel title="Send a request" aside={choices}>
        {way !== "tensors" && use.versions.length > 1 && (
          <p class="note muted">
            This form's route names no version, so the server picks one. Tensors go to v{version}.
          </p>
        )}
        {form ? <FormView key={way} form={form} {...shared} /> : <Chat config={config} {...shared} />}
      </Panel>
      <Snippets request={request} />
    </div>
  );
}
