import type { JSX } from "preact";
import { useState } from "preact/hooks";

interface SaveProps {
  /** Completes the buttons' names: "Copy the answer". */
  readonly what: string;
  readonly fileName: string;
  text(): string | Promise<string>;
}

/** Copies or downloads a text, which is made only then. */
export function Save({ what, fileName, text }: SaveProps): JSX.Element {
  const [copyLabel, setCopyLabel] = useState("Copy");
  const copy = async (): Promise<void> =>
    setCopyLabel((await copied(await text())) ? "Copied" : "Could not copy");
  return (
    <>
      <button
        type="button"
        class="small"
        aria-label={`${copyLabel} ${what}`}
        onClick={copy}
        onBlur={() => setCopyLabel("Copy")}
      >
        {copyLabel}
      </button>
      <button
        type="button"
        class="small"
        aria-label={`Download ${what}`}
        onClick={async () => download(fileName, await text())}
      >
        Download
      </button>
    </>
  );
}

export function download(fileName: string, content: BlobPart): void {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

async function copied(text: string): Promise<boolean> {
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Browsers have no clipboard for a page on plain HTTP, other than localhost's.
    const put = (event: ClipboardEvent): void => {
      event.clipboardData?.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", put);
    const worked = document.execCommand("copy");
    document.removeEventListener("copy", put);
    return worked;
  }
}
