import type { JSX } from "preact";
import { useLayoutEffect, useMemo, useState } from "preact/hooks";
import type { ModelConfig } from "../../api/documents.ts";
import { Generation, Said } from "../answer/generation.tsx";
import { type Draft, Missing } from "../draft.ts";
import { FieldView } from "../field.tsx";
import type { FormProps } from "../form.tsx";
import { keep, kept, store } from "../kept.ts";
import { Failure, SendButtons } from "../outcome.tsx";
import { encoded, type ModelRequest, requestTo } from "../request.ts";
import { Save } from "../save.tsx";
import type { Sender } from "../send.ts";
import type { Field, FieldSpec } from "../use-fields.ts";
import { useForm } from "../use-form.ts";
import { optionsField } from "./object-field.ts";
import { proseField, streamed } from "./tasks.ts";

interface Turn {
  readonly role: "user" | "assistant";
  readonly content: string;
  readonly reasoning?: string;
}

const MOST_TURNS_SHOWN = 100;
/** What a reload finds in place of a chat that the storage had no room for. */
const LOST = "lost";
const SAMPLE = "Name a moon of Neptune.";

const MESSAGE = proseField("messages", "Message", "");
const FIELDS: readonly FieldSpec[] = [
  {
    ...MESSAGE,
    hint: "Enter sends. Shift+Enter starts a new line.",
    read(draft, signal) {
      if (draft.text.trim() === "" && !draft.file) throw new Missing("Write a message first.");
      return MESSAGE.read(draft, signal);
    },
  },
  { ...proseField("system", "System message", ""), type: "optional", isLine: true },
  optionsField("chat", '{"temperature": 0.7, "max_tokens": 256}', ["model", "messages", "stream", "n"]),
];

export function Chat({
  config,
  model,
  onRequest,
  onKeysChanged,
}: FormProps & { config: ModelConfig }): JSX.Element {
  const found = kept<readonly Turn[] | typeof LOST>(model, "chat");
  const [turns, setTurns] = useState(found === LOST ? [] : (found ?? []));
  const [asked, setAsked] = useState<string | undefined>(undefined);
  const { fields, values, sender, props, refusalOf } = useForm(
    model,
    FIELDS,
    (given, own) => void say(given, own),
    asked !== undefined,
  );
  const [message, ...settings] = fields as [Field, ...Field[]];
  const { outcome } = sender;

  function requestFor([content, system, options]: readonly unknown[]): ModelRequest {
    const messages = [
      ...(system ? [{ role: "system", content: system }] : []),
      ...turns.map(({ role, content }) => ({ role, content })),
      { role: "user", content },
    ];
    return requestTo(
      "v1/chat/completions",
      { model, messages, ...streamed(config), ...(options as object) },
      true,
    );
  }
  // While the box is empty, the code still shows how the chat goes on.
  const chosen = settings.map(({ reading }) => (reading && "value" in reading ? reading.value : undefined));
  useLayoutEffect(() => onRequest(requestFor(values ?? [SAMPLE, ...chosen])), [values, turns, ...chosen]);

  function remember(next: readonly Turn[]): void {
    keep<typeof found>(model, "chat", next.length > 0 ? next : undefined, LOST);
    setTurns(next);
  }
  async function say(given: readonly unknown[], { send }: Sender): Promise<void> {
    const content = given[0] as string;
    const reply = new Generation();
    const withQuestion: Turn[] = [...turns, { role: "user", content }];
    setAsked(content);
    message.change(undefined);
    // Until there is an answer, a reload finds the message back in its box.
    store(model, MESSAGE.id, { text: content });
    const ended = await send(encoded(requestFor(given)), reply);
    setAsked(undefined);
    const next = kept<Draft>(model, MESSAGE.id);
    const isAnswered = ended?.state === "done" || (ended?.state === "stopped" && !reply.isEmpty);
    if (isAnswered)
      remember([...withQuestion, { role: "assistant", content: reply.text, reasoning: reply.reasoning }]);
    message.change(isAnswered ? next : { text: [content, next?.text].filter(Boolean).join("\n") });
  }
  function sendOnEnter(event: KeyboardEvent): void {
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing) props.onSubmit(event);
  }
  function startAgain(): void {
    sender.clear();
    remember([]);
    props.ref.current?.querySelector("textarea")?.focus();
  }

  const earlier = useMemo(
    () => turns.slice(-MOST_TURNS_SHOWN).map((turn, at) => <TurnView key={at} turn={turn} />),
    [turns],
  );
  const reply = asked !== undefined && outcome?.answer instanceof Generation ? outcome.answer : undefined;
  return (
    <>
      {found === LOST && (
        <p class="note alarm">The chat was too long to keep when the page was reloaded. This is a new one.</p>
      )}
      {(turns.length > 0 || asked !== undefined) && (
        // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
        <section class="code tail chat" aria-label="Conversation" tabIndex={0}>
          <ol>
            {earlier}
            {asked !== undefined && <TurnView turn={{ role: "user", content: asked }} />}
            {reply && (
              <TurnView turn={{ role: "assistant", content: reply.text, reasoning: reply.reasoning }} />
            )}
          </ol>
        </section>
      )}
      <form class="request" {...props}>
        <FieldView field={message} refusal={refusalOf(message)} onKeyDown={sendOnEnter} />
        <SendButtons sender={sender} />
        <details class="settings" open={settings.some(refusalOf) || undefined}>
          <summary>Settings</summary>
          {settings.map((field) => (
            <FieldView key={field.spec.id} field={field} refusal={refusalOf(field)} />
          ))}
        </details>
      </form>
      {turns.length > 0 && (
        <div class="buttons">
          <button type="button" class="small" onClick={startAgain}>
            New chat
          </button>
          <Save what="the chat" fileName="chat.json" text={() => JSON.stringify(turns, undefined, 2)} />
        </div>
      )}
      {outcome && <Failure outcome={outcome} onKeysChanged={onKeysChanged} />}
    </>
  );
}

function TurnView({ turn: { role, content, reasoning } }: { turn: Turn }): JSX.Element {
  return (
    <li class={role}>
      <span class="muted note">{role === "user" ? "You" : "Model"}</span>
      <Said text={content} reasoning={reasoning} />
    </li>
  );
}
