import type { JSX } from "preact";
import { useState } from "preact/hooks";
import type { ModelConfig } from "../api/documents.ts";
import { isRecord, JSON_TEXT, write } from "../data/json.ts";
import { Code, Panel } from "../ui/parts.tsx";

export function ConfigPanel({ config }: { config: ModelConfig }): JSX.Element {
  const [whole, setWhole] = useState(false);
  const toggle = (
    <label class="check">
      <input type="checkbox" checked={whole} onChange={() => setWhole(!whole)} /> Show empty fields
    </label>
  );
  return (
    <Panel title="Configuration" aside={toggle}>
      <Code label="Configuration as JSON">{write(whole ? config : withoutEmpty(config), JSON_TEXT)}</Code>
    </Panel>
  );
}

/** Empty objects stay, since `dynamic_batching {}` says something. */
function withoutEmpty(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutEmpty);
  if (!isRecord(value)) return value;
  const isSet = (member: unknown): boolean => (Array.isArray(member) ? member.length > 0 : Boolean(member));
  return Object.fromEntries(
    Object.entries(value)
      .filter(([, member]) => isSet(member))
      .map(([key, member]) => [key, withoutEmpty(member)]),
  );
}
