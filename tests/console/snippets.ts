import { execFile } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { button } from "./rig.ts";

const RUNNERS = {
  curl: ["sh"],
  Python: ["python3"],
  TypeScript: [process.execPath, `--import=${import.meta.resolve("tsx")}`],
};

/** Clicks a button, and returns the file that the page saves. */
export async function downloaded(page, name: string) {
  const [download] = await Promise.all([page.waitForEvent("download"), button(page, name).click()]);
  return { name: download.suggestedFilename(), bytes: readFileSync(await download.path()) };
}

/** Runs the code in each language as the page saves it, in a folder that has only these files beside it. */
export async function runSnippets(page, env = {}, { files = [], mayFail = false } = {}) {
  const folder = mkdtempSync(join(tmpdir(), "despina-snippet-"));
  const results = [];
  try {
    for (const { name, buffer } of files) writeFileSync(join(folder, name), buffer);
    for (const [language, [program, ...args]] of Object.entries(RUNNERS)) {
      await button(page, language).click();
      await page.getByRole("button", { name: language, pressed: true }).waitFor();
      const { name, bytes } = await downloaded(page, "Download the code");
      writeFileSync(join(folder, name), bytes);
      const { stdout, stderr } = await promisify(execFile)(program, [...args, name], {
        cwd: folder,
        env: { ...process.env, no_proxy: "127.0.0.1", ...env },
      }).catch((failure) => (mayFail ? failure : Promise.reject(failure)));
      results.push({ language, code: bytes.toString(), stdout, stderr });
    }
  } finally {
    rmSync(folder, { recursive: true });
  }
  return results;
}
