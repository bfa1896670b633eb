import type { JSX } from "preact";
import { useId } from "preact/hooks";
import type { Draft, Port, Tensor } from "./tensor.ts";

interface InputFieldProps {
  readonly port: Port;
  readonly draft: Draft;
  readonly reading: Tensor | Error | undefined;
  /** A stream's route takes no shapes. */
  readonly takesShape: boolean;
  onChange(draft: Draft): void;
}

export function InputField({ port, draft, reading, takesShape, onChange }: InputFieldProps): JSX.Element {
  const id = useId();
  const { name, datatype, shape, optional } = port;
  const isText = datatype === "BYTES";
  const isLone = shape.every((size) => size === 1);
  const hint = isText
    ? "Text, or a JSON list of texts."
    : "Separate values with commas or spaces. One value fills the shape.";
  return (
    <div class="field">
      <div class="field-head">
        <label for={id}>{name}</label>
        <span class="muted type">
          {datatype} [{shape.join(", ")}]{optional && " optional"}
        </span>
        {takesShape && shape.includes(-1) && (
          <label class="shape">
            Shape
            <input
              aria-label={`Shape of ${name}`}
              placeholder={reading instanceof Error ? "" : reading?.shape.join(", ")}
              value={draft.shape}
              onInput={(event) => onChange({ ...draft, shape: event.currentTarget.value })}
            />
          </label>
        )}
      </div>
      <Entry
        id={id}
        rows={isLone && !isText ? 1 : 3}
        value={draft.values}
        note={reading instanceof Error ? reading : isLone ? "" : hint}
        onInput={(values) => onChange({ ...draft, values })}
      />
    </div>
  );
}

interface ParametersFieldProps {
  readonly text: string;
  readonly error: Error | undefined;
  onChange(text: string): void;
}

export function ParametersField({ text, error, onChange }: ParametersFieldProps): JSX.Element {
  const id = useId();
  return (
    <div class="field">
      <div class="field-head">
        <label for={id}>Parameters</label>
        <span class="muted type">JSON, optional</span>
      </div>
      <Entry id={id} rows={1} value={text} note={error ?? ""} onInput={onChange} />
    </div>
  );
}

interface EntryProps {
  readonly id: string;
  readonly rows: number;
  readonly value: string;
  readonly note: string | Error;
  onInput(value: string): void;
}

function Entry({ id, rows, value, note, onInput }: EntryProps): JSX.Element {
  const invalid = note instanceof Error;
  return (
    <>
      <textarea
        id={id}
        rows={rows}
        spellcheck={false}
        value={value}
        aria-invalid={invalid}
        aria-describedby={`${id}-note`}
        onInput={(event) => onInput(event.currentTarget.value)}
      />
      <p id={`${id}-note`} class={invalid ? "note alarm" : "note muted"}>
        {invalid ? note.message : note}
      </p>
    </>
  );
}
