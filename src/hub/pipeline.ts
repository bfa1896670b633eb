import type { Choices } from "./choices.ts";
import type { Report } from "./report.ts";
export async function writePipeline(
  _s: string,
  _d: string,
  _c: Choices & { weights: "link" | "copy" },
  _r: Report,
): Promise<string> {
  throw new Error("x");
}
