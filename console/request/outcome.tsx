import type { ComponentChildren, JSX } from "preact";
import { useMemo } from "preact/hooks";
import { duration } from "../ui/format.ts";
import { Code } from "../ui/parts.tsx";
import { Problems } from "../ui/problems.tsx";
import { cut } from "./draft.ts";
import { Save } from "./save.tsx";
import type { Outcome, Sender } from "./send.ts";
import { inSlices } from "./steps.ts";

const WORDS = { done: "Done in", stopped: "Stopped after", failed: "Failed after" };
const LONGEST_ERROR = 20_000;

function statusOf({ state, answer, elapsedUs }: Outcome): string {
  const status = state === "running" ? "Running…" : `${WORDS[state]} ${duration(elapsedUs)}`;
  return [status, ...(answer?.figures?.() ?? [])].join(" · ");
}

export function SendButtons({
  sender,
  children,
}: {
  sender: Sender;
  children?: ComponentChildren;
}): JSX.Element {
  const { outcome, stop } = sender;
  const isRunning = outcome?.state === "running";
  function stopAndStay({ currentTarget }: Event): void {
    stop();
    ((currentTarget as HTMLElement).previousElementSibling as HTMLElement).focus();
  }
  return (
    <div class="buttons">
      <button type="submit" class="primary" title="Ctrl+Enter">
        Send
      </button>
      {isRunning && (
        <button type="button" onClick={stopAndStay}>
          Stop
        </button>
      )}
      {children}
      <output class="muted" aria-busy={isRunning}>
        {outcome && statusOf(outcome)}
      </output>
    </div>
  );
}

export function AnswerView({ outcome }: { outcome: Outcome }): JSX.Element | null {
  const { answer } = outcome;
  // The page is drawn every second.
  const view = useMemo(() => answer?.view(), [outcome]);
  if (!answer || !view) return null;
  return (
    <div class="answer">
      <div class="buttons">
        <h3>Answer</h3>
        <Save what="the answer" fileName={answer.fileName} text={() => inSlices(answer.whole())} />
      </div>
      {/* biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls */}
      <section class={answer.grows ? "code tail" : "code"} aria-label="Response" tabIndex={0}>
        <div class="parts">{view}</div>
      </section>
    </div>
  );
}

export function Failure({
  outcome: { error },
  onKeysChanged,
}: {
  outcome: Outcome;
  onKeysChanged(): void;
}): JSX.Element | null {
  if (!error) return null;
  if (error.isRefusal) return <Problems errors={[error]} onKeysChanged={onKeysChanged} />;
  return (
    <Code label="Error" tone="bad">
      {cut(error.message, LONGEST_ERROR)}
    </Code>
  );
}
