import type { JSX } from "preact";
import { useLayoutEffect } from "preact/hooks";
import { FieldView } from "./field.tsx";
import { AnswerView, Failure, SendButtons } from "./outcome.tsx";
import { type Encoded, encoded, type ModelRequest } from "./request.ts";
import type { Receiver } from "./send.ts";
import type { FieldSpec } from "./use-fields.ts";
import { useForm } from "./use-form.ts";

/** One way to ask a model. `Values` are its fields', in their order. */
export interface Form<Values extends readonly unknown[] = readonly unknown[]> {
  readonly fields: { readonly [At in keyof Values]: FieldSpec<Values[At]> };
  /** A string says why there is no code for these values. */
  request(values: Values): ModelRequest | string;
  /** Where the page asks for the same in binary, which it reads at once however large it is. */
  encode?(values: Values): Encoded;
  receiver(values: Values): Receiver;
}

export interface FormProps {
  readonly model: string;
  /** Tells what the form would send now. */
  onRequest(request: ModelRequest | string): void;
  onKeysChanged(): void;
}

export const INCOMPLETE = "Complete the form to see its code.";

export function FormView({ form, model, onRequest, onKeysChanged }: FormProps & { form: Form }): JSX.Element {
  const { fields, values, sender, props, refusalOf } = useForm(model, form.fields, (given, { send }) => {
    void send(form.encode?.(given) ?? encoded(form.request(given) as ModelRequest), form.receiver(given));
  });
  useLayoutEffect(() => onRequest(values ? form.request(values) : INCOMPLETE), [form, values]);
  function reset(): void {
    for (const { change } of fields) change(undefined);
    sender.clear();
  }
  return (
    <>
      <form class="request" {...props}>
        {fields.map((field) => (
          <FieldView key={field.spec.id} field={field} refusal={refusalOf(field)} />
        ))}
        <SendButtons sender={sender}>
          <button type="button" title="Back to the example" onClick={reset}>
            Reset
          </button>
        </SendButtons>
      </form>
      {sender.outcome && <AnswerView outcome={sender.outcome} />}
      {sender.outcome && <Failure outcome={sender.outcome} onKeysChanged={onKeysChanged} />}
    </>
  );
}
