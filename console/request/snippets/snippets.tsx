import type { JSX } from "preact";
import { useMemo, useState } from "preact/hooks";
import { isRecord, Literal } from "../../data/json.ts";
import { Code, Panel } from "../../ui/parts.tsx";
import { cut } from "../draft.ts";
import { type ModelRequest, NumberList, Upload } from "../request.ts";
import { Save } from "../save.tsx";
import { asCurl } from "./curl.ts";
import { asPython } from "./python.ts";
import { secretsInUse } from "./secret.ts";
import { asTypeScript } from "./typescript.ts";

const LANGUAGES = {
  curl: { write: asCurl, fileName: "request.sh", runner: "sh" },
  Python: { write: asPython, fileName: "request.py", runner: "python3" },
  TypeScript: { write: asTypeScript, fileName: "request.ts", runner: "npx tsx" },
};
const LONGEST_VALUE = 2000;
const MOST_ITEMS = 100;
const LONGEST_CODE = 40_000;

type Language = keyof typeof LANGUAGES;

/** A string says why there is no code. */
export function Snippets({ request }: { request: ModelRequest | string }): JSX.Element {
  const [language, setLanguage] = useState<Language>("curl");
  const { write, fileName, runner } = LANGUAGES[language];
  const shown = useMemo(() => {
    if (typeof request === "string") return undefined;
    const { body, isShortened } = shortened(request.body);
    const code = write({ ...request, body }, secretsInUse());
    return { code: cut(code, LONGEST_CODE), isShortened: isShortened || code.length > LONGEST_CODE };
  }, [request, language]);
  const variables = secretsInUse().map(({ variable }) => variable);

  const tools = (
    <div class="buttons">
      <fieldset class="choices" aria-label="Language">
        {(Object.keys(LANGUAGES) as Language[]).map((each) => (
          <button key={each} type="button" aria-pressed={each === language} onClick={() => setLanguage(each)}>
            {each}
          </button>
        ))}
      </fieldset>
      {typeof request !== "string" && (
        <Save what="the code" fileName={fileName} text={() => `${write(request, secretsInUse())}\n`} />
      )}
    </div>
  );
  if (!shown) {
    return (
      <Panel title="As code" aside={tools}>
        <p class="empty">{request as string}</p>
      </Panel>
    );
  }
  const { body } = request as ModelRequest;
  return (
    <Panel title="As code" aside={tools}>
      <Code label="Code" tone="unwrapped">
        {shown.code}
      </Code>
      <p class="note muted">
        {shown.isShortened && "Long values are shortened here. Copy and Download give all of them. "}
        {variables.length > 0 && `Set ${variables.join(" and ")} in the environment first. `}
        Run it with <code>{`${runner} ${fileName}`}</code>
        {(body instanceof File || body instanceof Upload) && ", in the folder of the file that it sends"}.
      </p>
    </Panel>
  );
}

/** So that showing the code costs little, however large the request is. */
function shortened(whole: ModelRequest["body"]): { body: ModelRequest["body"]; isShortened: boolean } {
  let isShortened = false;
  function short(value: unknown): unknown {
    if (value instanceof Upload) {
      isShortened ||= value.parts.length > MOST_ITEMS;
      return new Upload(short(value.parts.slice(0, MOST_ITEMS)) as Upload["parts"]);
    }
    if (isRecord(value))
      return Object.fromEntries(Object.entries(value).map(([key, item]) => [key, short(item)]));
    if (Array.isArray(value)) {
      isShortened ||= value.length > MOST_ITEMS;
      return [
        ...value.slice(0, MOST_ITEMS).map(short),
        ...(value.length > MOST_ITEMS ? [new NumberList("…")] : []),
      ];
    }
    const text = value instanceof Literal ? value.text : value;
    if (typeof text !== "string" || text.length <= LONGEST_VALUE) return value;
    isShortened = true;
    return value === text ? cut(text, LONGEST_VALUE) : new NumberList(`${cut(text, LONGEST_VALUE)}]`);
  }
  return { body: short(whole) as object, isShortened };
}
