import type { JSX } from "preact";
import { useEffect, useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { amount, size } from "../ui/format.ts";
import { EncodedPicture } from "./answer/picture.tsx";
import { cut, type Draft, Missing, Mistake, ShapeMistake } from "./draft.ts";
import type { Field } from "./use-fields.ts";

/** A browser takes seconds to lay out a much longer text in a box. */
const MOST_SHOWN = 50_000;
const MEDIA = { image: "picture", audio: "recording" };

interface FieldProps {
  readonly field: Field;
  /** Why it was refused when the form was sent. */
  readonly refusal?: string;
  onKeyDown?(event: KeyboardEvent): void;
}

export function FieldView({ field, refusal, onKeyDown }: FieldProps): JSX.Element {
  const { spec, draft, reading, change } = field;
  const id = useId();
  const picker = useRef<HTMLInputElement>(null);
  const wantsFocus = useRef(false);
  const [trouble, setTrouble] = useState("");
  const [isOver, setOver] = useState(false);
  const media = spec.takesFile === "data" ? undefined : spec.takesFile;
  const problem =
    trouble || (reading instanceof Mistake && !(reading instanceof Missing) ? reading.message : refusal);
  const inShape = reading instanceof ShapeMistake;
  const marks = { id, "aria-invalid": Boolean(problem) && !inShape, "aria-describedby": `${id}-note` };
  const notes = reading instanceof Mistake ? [] : (reading?.notes ?? (reading ? [] : ["Reading…"]));

  /** What was chosen about other values does not hold for these. */
  function replace(next: Pick<Draft, "text" | "file" | "split">): void {
    setTrouble("");
    change({ shape: draft.shape, ...next });
  }
  function take(files: FileList | null | undefined): boolean {
    const [file, another] = files ?? [];
    if (!file || !spec.takesFile) return false;
    if (another) setTrouble("It takes one file at a time, so none of these was added.");
    else replace({ text: draft.text, file: { name: file.name, blob: file } });
    refocus();
    return true;
  }
  function paste(event: ClipboardEvent): void {
    const pasted = event.clipboardData?.getData("text/plain") ?? "";
    // A spreadsheet offers a picture of its cells beside their text.
    if ((media || pasted === "") && take(event.clipboardData?.files)) event.preventDefault();
    else if (event.target instanceof HTMLTextAreaElement && pasted.length > MOST_SHOWN) {
      event.preventDefault();
      const { value, selectionStart, selectionEnd } = event.target;
      replace({
        text: value.slice(0, selectionStart) + pasted + value.slice(selectionEnd),
        split: draft.split,
      });
      refocus();
    }
  }
  function drag(event: DragEvent): void {
    if (!spec.takesFile || !event.dataTransfer?.types.includes("Files")) return;
    event.preventDefault();
    setOver(event.type === "dragover");
    if (event.type === "drop") take(event.dataTransfer.files);
  }
  /** For when the control that has the focus is about to go. */
  function refocus(): void {
    wantsFocus.current = true;
  }
  useLayoutEffect(() => {
    if (wantsFocus.current) document.getElementById(id)?.focus();
    wantsFocus.current = false;
  });

  const { file, text } = draft;
  const isAttached = file !== undefined || text.length > MOST_SHOWN;
  function entry(): JSX.Element {
    if (isAttached) {
      const remove = (): void => {
        replace({ text: file ? text : "" });
        refocus();
      };
      return (
        <div class="attached">
          {file?.blob && <Preview blob={file.blob} name={file.name} />}
          <span class="attached-name">{file ? file.name : cut(text, 80)}</span>
          <span class="muted">
            {file ? file.blob && size(file.blob.size) : `${amount(text.length)} characters`}
          </span>
          <button type="button" {...marks} aria-label={`Remove from ${spec.label}`} onClick={remove}>
            Remove
          </button>
        </div>
      );
    }
    if (media) {
      return (
        <button type="button" class="drop" {...marks} onClick={() => picker.current?.click()}>
          Drop a {MEDIA[media]} here, paste it, or choose a file
        </button>
      );
    }
    return (
      <textarea
        {...marks}
        class={spec.isProse ? "prose" : ""}
        rows={spec.isLine ? 1 : 3}
        spellcheck={false}
        placeholder={spec.hint}
        value={text}
        onKeyDown={onKeyDown}
        onInput={(event) => replace({ text: event.currentTarget.value, split: draft.split })}
      />
    );
  }

  return (
    // biome-ignore lint/a11y/noStaticElementInteractions: its button does the same for a keyboard
    <div
      class={isOver ? "field over" : "field"}
      onPaste={paste}
      onDragOver={drag}
      onDragLeave={drag}
      onDrop={drag}
    >
      <div class="field-head">
        <label for={isAttached || media ? undefined : id}>{spec.label}</label>
        <span class="muted type">{spec.type}</span>
        <span class="field-tools">
          {(spec.takesShape || draft.shape) && (
            <label class="shape">
              Shape
              <input
                aria-label={`Shape of ${spec.label}`}
                aria-invalid={inShape}
                aria-describedby={`${id}-note`}
                placeholder="automatic"
                value={draft.shape ?? ""}
                onInput={(event) => change({ ...draft, shape: event.currentTarget.value })}
              />
            </label>
          )}
          {spec.takesFile && (!media || file) && (
            <button
              type="button"
              class="small"
              aria-label={`File for ${spec.label}`}
              onClick={() => picker.current?.click()}
            >
              File…
            </button>
          )}
        </span>
      </div>
      {spec.takesFile && (
        <input
          ref={picker}
          type="file"
          hidden
          accept={media && (media === "audio" ? "audio/*,video/*" : "image/*")}
          onChange={({ currentTarget }) => {
            take(currentTarget.files);
            // Otherwise choosing the same file again, once it is mended, would do nothing.
            currentTarget.value = "";
          }}
        />
      )}
      {entry()}
      <p id={`${id}-note`} class={problem ? "note alarm" : "note muted"}>
        {problem ? cut(problem, 400) : notes.join(" ")}
      </p>
      <div class="buttons offers">
        {reading?.choices?.map((choice) => (
          <button
            key={choice.label}
            type="button"
            class="small"
            onClick={() => {
              change({ ...draft, ...choice.change });
              refocus();
            }}
          >
            {choice.label}
          </button>
        ))}
      </div>
    </div>
  );
}

function Preview({ blob, name }: { blob: Blob; name: string }): JSX.Element | null {
  const isSound = /^(audio|video)\//.test(blob.type);
  const url = useMemo(() => (isSound ? URL.createObjectURL(blob) : ""), [blob]);
  useEffect(() => () => URL.revokeObjectURL(url), [url]);
  // biome-ignore lint/a11y/useMediaCaption: it is the user's own recording
  if (isSound) return <audio controls src={url} aria-label={name} />;
  return blob.type.startsWith("image/") ? <EncodedPicture blob={blob} label={name} /> : null;
}
