import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { MODELS, writeModels } from "./models.ts";

const MAIN = fileURLToPath(new URL("../../dist/cli/main.js", import.meta.url));
const COMMAND = process.env.SERVER_CMD ?? `"${process.execPath}" "${MAIN}"`;

/** Runs the built server on loopback, over some of MODELS. */
export async function serve(names: string[], flags: string[] = [], env = {}, models = MODELS) {
  const repository = mkdtempSync(join(tmpdir(), "despina-console-"));
  writeModels(repository, Object.fromEntries(names.map((name) => [name, models[name]])));
  const all = [
    `--model-repository=${repository}`,
    ...["--http-address=127.0.0.1", "--http-port=0", "--allow-grpc=false", "--allow-metrics=false"],
    ...["--exit-on-error=false", ...flags],
  ];
  const child = spawn("sh", ["-c", `exec ${COMMAND} "$@" 2>&1`, "sh", ...all], {
    env: { ...process.env, ...env },
    stdio: ["ignore", "pipe", "inherit"],
  });
  const exited = once(child, "exit");
  const log = [];
  const address = await new Promise((resolve, reject) => {
    createInterface(child.stdout).on("line", (line) => {
      log.push(line);
      const found = /HTTP\W+(127\.0\.0\.1:\d+)/.exec(line);
      if (found) resolve(found[1]);
    });
    exited.then(() => reject(new Error(`the server ended:\n${log.join("\n")}`)));
  });
  const url = `http://${address}`;
  return {
    url,
    post: (path, body = {}, headers = {}) =>
      fetch(url + path, { method: "POST", body: JSON.stringify(body), headers }),
    get: async (path) => (await fetch(url + path)).json(),
    async stop() {
      child.kill();
      await exited;
      rmSync(repository, { recursive: true, force: true });
    },
  };
}

/** A browser by its name in Debian, unless the variable gives its path. */
export function executable(name: string, variable: string): string {
  const onPath = process.env.PATH.split(delimiter).map((folder) => join(folder, name));
  const path = process.env[variable] ?? onPath.find((each) => existsSync(each));
  assert.ok(path, `Install ${name} (Debian: apt install ${name}), or set ${variable} to its path.`);
  return path;
}

export async function launchChromium() {
  const executablePath = executable("chromium", "CHROMIUM");
  const { chromium } = await import("playwright-core");
  const quiet = ["gpu", "quic", "background-networking", "component-update", "sync"];
  return chromium.launch({
    executablePath,
    args: ["--no-first-run", ...quiet.map((each) => `--disable-${each}`)],
  });
}

/** A tab that fails the test if a script throws, the policy blocks something, or a request leaves the server. */
export async function openTab(t, browser, url, options = {}) {
  const context = await browser.newContext(options);
  const page = await context.newPage();
  const faults = [];
  page.setDefaultTimeout(60_000);
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (message) => {
    if (message.type() === "error" && !message.text().startsWith("Failed to load resource"))
      faults.push(message.text());
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(request.url());
  });
  t.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

export const pageOf = (server, model: string): string => `${server.url}/#${new URLSearchParams({ model })}`;
export const region = (page, name: string) => page.getByRole("region", { name, exact: true });
export const button = (page, name: string) => page.getByRole("button", { name, exact: true });

/** Waits until the element's text matches, and returns that text. */
export async function shows(locator, hasText: string | RegExp): Promise<string> {
  return locator.filter({ hasText }).first().textContent();
}
export const rowOf = (page, name) =>
  page.locator("tbody").filter({ has: page.getByRole("link", { name, exact: true }) });
