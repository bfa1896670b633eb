import assert from "node:assert/strict";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { test } from "node:test";

const ROOT = new URL("..", import.meta.url);
const MANUAL = readdirSync(new URL("docs", ROOT), { recursive: true, encoding: "utf8" })
  .filter((name) => name.endsWith(".md"))
  .map((name) => `docs/${name}`);
const PAGES = ["README.md", "examples/README.md", "tests/acceptance/README.md", ...MANUAL];

const prose = (page) => readFileSync(page, "utf8").replace(/^ *```.*?^ *```/gms, "");

/** As GitHub makes them. */
function anchorsOf(page) {
  return Array.from(prose(page).matchAll(/^#+ (.*)/gm), ([, title]) =>
    title
      .toLowerCase()
      .replace(/[^\p{L}\d _-]/gu, "")
      .replaceAll(" ", "-"),
  );
}

function linksOf(path) {
  const page = new URL(path, ROOT);
  const links = Array.from(prose(page).matchAll(/\]\(([^)\s]+)\)/g), ([, target]) => new URL(target, page));
  return links.filter(({ protocol }) => protocol === "file:");
}

test("every link in the docs leads to a file, and to a heading if it names one", () => {
  const isDead = (link) => !existsSync(link) || (link.hash && !anchorsOf(link).includes(link.hash.slice(1)));
  const dead = PAGES.flatMap((path) =>
    linksOf(path)
      .filter(isDead)
      .map(({ href }) => `${path} -> ${href.replace(ROOT.href, "")}`),
  );
  assert.deepEqual(dead, []);
});

test("the README links to every page of the manual", () => {
  const linked = linksOf("README.md").map(({ pathname }) => pathname.replace(ROOT.pathname, ""));
  assert.deepEqual(
    MANUAL.filter((path) => !linked.includes(path)),
    [],
  );
});
