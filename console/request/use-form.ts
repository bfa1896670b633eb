import type { RefObject } from "preact";
import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { Missing } from "./draft.ts";
import { type Sender, useSender } from "./send.ts";
import { type Field, type FieldSpec, useFields, useValues } from "./use-fields.ts";

export interface FormState {
  readonly fields: readonly Field[];
  readonly values: readonly unknown[] | undefined;
  readonly sender: Sender;
  /** For the form's element. */
  readonly props: {
    readonly ref: RefObject<HTMLFormElement | null>;
    onSubmit(event: Event): void;
    onKeyDown(event: KeyboardEvent): void;
  };
  /** Why the form or the server refused this field, if it has not changed since. */
  refusalOf(field: Field): string | undefined;
}

/** Calls `send` once the form is submitted and its fields are read. A mistake takes the focus instead. */
export function useForm(
  model: string,
  specs: readonly FieldSpec[],
  send: (values: readonly unknown[], sender: Sender) => void,
  isBusy = false,
): FormState {
  const fields = useFields(model, specs);
  const values = useValues(fields);
  const sender = useSender();
  const ref = useRef<HTMLFormElement>(null);
  const sent = useRef<readonly Field[]>([]);
  const [isWanted, setWanted] = useState(false);
  const isRead = fields.every(({ reading }) => reading !== undefined);
  useLayoutEffect(() => {
    if (!isWanted || !isRead) return;
    setWanted(false);
    sent.current = fields;
    if (values) send(values, sender);
    else {
      sender.clear();
      const wrong = ref.current?.querySelector<HTMLElement>("[aria-invalid=true]");
      wrong?.closest("details")?.setAttribute("open", "");
      wrong?.focus();
    }
  }, [isWanted, isRead]);

  function onSubmit(event: Event): void {
    event.preventDefault();
    setWanted(!isBusy);
  }
  function onKeyDown(event: KeyboardEvent): void {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) onSubmit(event);
  }
  function refusalOf({ spec, draft, reading }: Field): string | undefined {
    const wasSent = isWanted || sent.current.some((each) => each.draft === draft);
    if (reading instanceof Missing) return wasSent ? reading.message : undefined;
    const error = sender.outcome?.error;
    if (error?.status !== 400 || !wasSent) return undefined;
    const [line = ""] = error.message.split("\n", 1);
    return spec.isBlamed?.(line) ? line : undefined;
  }
  return { fields, values, sender, props: { ref, onSubmit, onKeyDown }, refusalOf };
}
