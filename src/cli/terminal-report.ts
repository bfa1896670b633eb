import type { Log } from "../base/log.ts";
import { type DownloadProgress, type HubReport, LEAST_SHOWN_BYTES } from "../hub/report.ts";

const REDRAW_MS = 100;
/** Where lines cannot be redrawn, as in a container's log. */
const NEW_LINE_MS = 5000;

/** Plain lines on standard error, for the time before a server has a log. */
export class TerminalReport implements HubReport, Log {
  error(message: string): void {
    this.info(`error: ${message}`);
  }

  warn(message: string): void {
    this.info(`warning: ${message}`);
  }

  /** On a terminal, it takes the place of a download's line, which is then drawn again. */
  info(message: string): void {
    process.stderr.write(`${process.stderr.isTTY ? "\r\x1b[K" : ""}${withoutControls(message)}\n`);
  }

  verbose(): void {}

  downloading(label: string, totalBytes: number): DownloadProgress {
    const { isTTY, columns } = process.stderr;
    let bytes = 0;
    let drawnAtMs = -Infinity;
    const draw = (end: string): void => {
      if (totalBytes < LEAST_SHOWN_BYTES) return;
      drawnAtMs = performance.now();
      const percent = Math.floor((100 * bytes) / totalBytes);
      const line = withoutControls(
        `downloading ${percent}% of ${(totalBytes / 1e6).toFixed(1)} MB: ${label}`,
      );
      process.stderr.write(isTTY ? `\r\x1b[K${line.slice(0, (columns || 80) - 1)}${end}` : `${line}\n`);
    };
    return {
      advanceTo: (reached) => {
        bytes = reached;
        if (performance.now() - drawnAtMs >= (isTTY ? REDRAW_MS : NEW_LINE_MS)) draw("");
      },
      [Symbol.dispose]: () => draw("\n"),
    };
  }
}

/** Text from the hub must not steer the terminal. */
function withoutControls(text: string): string {
  return text.replace(/\p{Cc}/gu, " ");
}
