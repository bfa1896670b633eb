import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import type { ModelConfig } from "../api/documents.ts";
import { Panel } from "../ui/parts.tsx";
import { Answer, statusOf } from "./answer.tsx";
import { InputField, ParametersField } from "./fields.tsx";
import { firstParameters, isStreaming, parametersOf, requestOf } from "./request.ts";
import { useSender } from "./send.ts";
import { Snippets } from "./snippets/snippets.tsx";
import { type Draft, firstDraft, portsOf, type Tensor, tensorOf } from "./tensor.ts";

interface RequestPanelProps {
  readonly config: ModelConfig;
  readonly version: number;
  onKeysChanged(): void;
}

export function RequestPanel({ config, version, onKeysChanged }: RequestPanelProps): JSX.Element {
  const [drafts, setDrafts] = useState<ReadonlyMap<string, Draft>>(new Map());
  const [parametersText, setParametersText] = useState(firstParameters(config));
  const { outcome, send, stop } = useSender();

  // The page is drawn every second, and a pasted tensor may be large.
  const { fields, parameters, request } = useMemo(() => {
    const fields = portsOf(config).map((port) => {
      const draft = drafts.get(port.name) ?? firstDraft(port);
      return { port, draft, reading: attempt(() => tensorOf(port, draft)) };
    });
    const parameters = attempt(() => parametersOf(parametersText));
    const readings = fields.flatMap(({ reading }) => reading ?? []);
    const valid = ![...readings, parameters].some((each) => each instanceof Error);
    return {
      fields,
      parameters,
      request: valid ? requestOf(config, version, readings as Tensor[], parameters) : undefined,
    };
  }, [JSON.stringify(config), drafts, parametersText]);

  function submit(event: Event): void {
    event.preventDefault();
    if (request) void send(request);
    else (event.currentTarget as HTMLElement).querySelector<HTMLElement>("[aria-invalid=true]")?.focus();
  }
  function submitOnShortcut(event: KeyboardEvent): void {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit(event);
  }

  return (
    <div class="columns">
      <Panel
        title="Send a request"
        aside={isStreaming(config) && <span class="muted">Streams its responses</span>}
      >
        <form class="request" onSubmit={submit} onKeyDown={submitOnShortcut}>
          {fields.map((field) => (
            <InputField
              key={field.port.name}
              {...field}
              takesShape={!isStreaming(config)}
              onChange={(draft) => setDrafts((before) => new Map(before).set(field.port.name, draft))}
            />
          ))}
          <ParametersField
            text={parametersText}
            error={parameters instanceof Error ? parameters : undefined}
            onChange={setParametersText}
          />
          <div class="buttons">
            <button type="submit" class="primary" title="Ctrl+Enter">
              Send
            </button>
            {outcome?.state === "running" && (
              <button type="button" onClick={stop}>
                Stop
              </button>
            )}
            <output class="muted">{outcome && statusOf(outcome)}</output>
          </div>
        </form>
        {outcome && <Answer outcome={outcome} onKeysChanged={onKeysChanged} />}
      </Panel>
      <Snippets request={request} />
    </div>
  );
}

function attempt<T>(read: () => T): T | Error {
  try {
    return read();
  } catch (thrown) {
    return thrown as Error;
  }
}
