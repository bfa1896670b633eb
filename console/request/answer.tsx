import type { JSX } from "preact";
import { isRecord, Literal, ONE_LINE, write } from "../data/json.ts";
import { counted, duration } from "../ui/format.ts";
import { Code } from "../ui/parts.tsx";
import { Problems } from "../ui/problems.tsx";
import type { Outcome } from "./send.ts";

const MOST_ELEMENTS = 1000;
const WORDS = { running: "Waiting…", done: "Done in", stopped: "Stopped after", failed: "Failed after" };

export function statusOf({ state, streams, count, elapsedUs }: Outcome): string {
  const status = state === "running" ? WORDS.running : `${WORDS[state]} ${duration(elapsedUs)}`;
  return streams ? `${status} · ${counted(count, "response")}` : status;
}

export function Answer({ outcome, onKeysChanged }: { outcome: Outcome; onKeysChanged(): void }): JSX.Element {
  const { responses, streams, count, error } = outcome;
  const lines = (responses as Response[]).map(streams ? showEvent : showInference);
  if (count > responses.length) lines.unshift(`… ${counted(count - responses.length, "earlier response")}`);
  return (
    <>
      {lines.length > 0 && (
        <Code label="Response" tone={streams ? "tail" : ""}>
          {lines.join("\n")}
        </Code>
      )}
      {error?.isRefusal && <Problems errors={[error]} onKeysChanged={onKeysChanged} />}
      {error && !error.isRefusal && (
        <Code label="Error" tone="bad">
          {error.message}
        </Code>
      )}
    </>
  );
}

type Response = Readonly<Record<string, unknown>>;

function showEvent({ model_name: _name, model_version: _version, ...rest }: Response): string {
  return write(shortened(rest), ONE_LINE);
}

function showInference({ outputs, parameters }: Response): string {
  const tensors = (outputs as Response[]).map(
    ({ name, datatype, shape, data }) =>
      `${name}: ${datatype} ${write(shape, ONE_LINE)}\n${write(shortened(data), ONE_LINE)}`,
  );
  return [...tensors, ...(parameters ? [`Parameters: ${write(parameters, ONE_LINE)}`] : [])].join("\n\n");
}

function shortened(value: unknown): unknown {
  if (isRecord(value))
    return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, shortened(item)]));
  if (!Array.isArray(value)) return value;
  const more = value.length - MOST_ELEMENTS;
  return [
    ...value.slice(0, MOST_ELEMENTS).map(shortened),
    ...(more > 0 ? [new Literal(`… ${more} more`)] : []),
  ];
}
