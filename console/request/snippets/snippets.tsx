import type { JSX } from "preact";
import { useMemo, useRef, useState } from "preact/hooks";
import { Code, Panel } from "../../ui/parts.tsx";
import type { ModelRequest } from "../request.ts";
import { asCurl } from "./curl.ts";
import { asPython } from "./python.ts";
import { secretsInUse } from "./secret.ts";
import { asTypeScript } from "./typescript.ts";

const WRITERS = { curl: asCurl, Python: asPython, TypeScript: asTypeScript };

type Language = keyof typeof WRITERS;

export function Snippets({ request }: { request: ModelRequest | undefined }): JSX.Element {
  const [language, setLanguage] = useState<Language>("curl");
  const [copied, setCopied] = useState<string | undefined>(undefined);
  const box = useRef<HTMLDivElement>(null);
  const code = useMemo(() => request && WRITERS[language](request, secretsInUse()), [request, language]);
  const variables = secretsInUse().map(({ variable }) => variable);

  async function copy(text: string): Promise<void> {
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // Browsers have no clipboard for a page on plain HTTP, other than localhost's.
      getSelection()?.selectAllChildren(box.current as HTMLElement);
      if (!document.execCommand("copy")) return;
    }
    setCopied(text);
  }

  const tools = (
    <div class="buttons">
      <fieldset class="choices" aria-label="Language">
        {(Object.keys(WRITERS) as Language[]).map((each) => (
          <button key={each} type="button" aria-pressed={each === language} onClick={() => setLanguage(each)}>
            {each}
          </button>
        ))}
      </fieldset>
      <button type="button" disabled={!code} onClick={() => code && copy(code)}>
        {code && code === copied ? "Copied" : "Copy"}
      </button>
    </div>
  );
  return (
    <Panel title="As code" aside={tools}>
      <div ref={box}>
        {code ? (
          <Code label="Code" tone="unwrapped">
            {code}
          </Code>
        ) : (
          <p class="empty">Mend the form to see its code.</p>
        )}
      </div>
      {variables.length > 0 && (
        <p class="note muted">Set {variables.join(" and ")} in the environment first.</p>
      )}
    </Panel>
  );
}
