import type { ComponentChildren, JSX } from "preact";
import { useId } from "preact/hooks";
import type { State } from "../data/rows.ts";

export const TONES: Record<State, string> = {
  Ready: "good",
  Loading: "busy",
  Waiting: "idle",
  Unloading: "busy",
  Failed: "bad",
  "Not loaded": "idle",
  Stopping: "busy",
  Unknown: "idle",
};

export function StateMark({ state }: { state: State }): JSX.Element {
  return <span class={`state ${TONES[state]}`}>{state}</span>;
}

interface PanelProps {
  readonly title: string;
  /** Goes opposite the title. */
  readonly aside?: ComponentChildren;
  readonly children: ComponentChildren;
}

export function Panel({ title, aside, children }: PanelProps): JSX.Element {
  const id = useId();
  return (
    <section class="card panel" aria-labelledby={id}>
      <div class="panel-head">
        <h2 id={id}>{title}</h2>
        {aside}
      </div>
      {children}
    </section>
  );
}

export function Facts({ facts }: { facts: Readonly<Record<string, string>> }): JSX.Element {
  return (
    <dl class="facts">
      {Object.entries(facts).map(([label, value]) => (
        <div key={label}>
          <dt>{label}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

/** Text that may be long. It takes the focus, so that a keyboard can scroll it. */
export function Code({
  label,
  tone = "",
  children,
}: {
  label: string;
  tone?: string;
  children: string;
}): JSX.Element {
  return (
    // biome-ignore lint/a11y/noNoninteractiveTabindex: it scrolls
    <section class={`code ${tone}`} aria-label={label} tabIndex={0}>
      <pre>{children}</pre>
    </section>
  );
}
