import type { JSX } from "preact";
import { isRecord, JSON_TEXT, Literal, ONE_LINE, write } from "../data/json.ts";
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
  const lines = responses.map((each) =>
    write(shortened(withoutIdentity(each)), streams ? ONE_LINE : JSON_TEXT),
  );
  if (count > responses.length) lines.unshift(`… ${counted(count - responses.length, "earlier response")}`);
  return (
    <>
      {lines.length > 0 && <Code label="Response">{lines.join("\n")}</Code>}
      {error?.isRefusal && <Problems errors={[error]} onKeysChanged={onKeysChanged} />}
      {error && !error.isRefusal && (
        <Code label="Error" tone="bad">
          {error.message}
        </Code>
      )}
    </>
  );
}

function withoutIdentity(response: unknown): unknown {
  const { model_name: _name, model_version: _version, ...rest } = response as Record<string, unknown>;
  return rest;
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
