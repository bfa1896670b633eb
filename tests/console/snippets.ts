import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { button, region } from "./rig.ts";

const RUNNERS = {
  curl: ["request.sh", "sh"],
  Python: ["request.py", "python3"],
  TypeScript: ["request.mts", process.execPath, "--import=tsx"],
};

/** Runs the code that the page shows, in each language. */
export async function runSnippets(page, env = {}) {
  const folder = mkdtempSync(join(tmpdir(), "despina-snippet-"));
  const results = [];
  try {
    for (const [language, [file, program, ...args]] of Object.entries(RUNNERS)) {
      await button(page, language).click();
      await page.getByRole("button", { name: language, pressed: true }).waitFor();
      const code = await region(page, "Code").textContent();
      writeFileSync(join(folder, file), code);
      const { stdout } = await promisify(execFile)(program, [...args, join(folder, file)], {
        env: { ...process.env, no_proxy: "127.0.0.1", ...env },
      });
      results.push({ language, code, stdout });
    }
  } finally {
    rmSync(folder, { recursive: true });
  }
  return results;
}
