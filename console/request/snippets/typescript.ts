import { JSON_TEXT, Literal, ONE_LINE, write } from "../../data/json.ts";
import { FILE_TYPE, type ModelRequest, NumberList, Upload } from "../request.ts";
import type { Secret } from "./secret.ts";

const READ_STREAM = `let rest = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const events = (rest + text).split("\\n\\n");
    rest = events.pop() ?? "";
    for (const event of events) console.log(event.slice("data: ".length));
  }`;
/** What JSON.stringify would change in a tensor: NaN, the infinities, a zero's sign and the longest integers. */
const FRAGILE = /[NI]|-0\.0(?!\d)|(?<![\d.])\d{16}/;

/** With no types, imports or top-level await, so that it runs as a module of either kind, and as JavaScript. */
export function asTypeScript({ url, body, streams }: ModelRequest, secrets: readonly Secret[]): string {
  const type = body instanceof File ? FILE_TYPE : "application/json";
  const headers = [
    ...(body instanceof Upload ? [] : [`"Content-Type": "${type}"`]),
    ...secrets.map(
      ({ header, prefix, variable }) => `${JSON.stringify(header)}: \`${prefix}\${process.env.${variable}}\``,
    ),
  ];
  return `async function main() {
  const url = ${JSON.stringify(url)};
  ${bodyOf(body).join("\n  ")}
  const headers = {${headers.map((header) => `\n    ${header},`).join("")}${headers.length > 0 ? "\n  " : ""}};

  const response = await fetch(url, { method: "POST", headers, body });
  if (!response.ok${streams ? " || !response.body" : ""}) throw new Error(await response.text());
  ${streams ? READ_STREAM : "console.log(await response.text());"}
}

main();`;
}

/** Statements that set `body`. */
function bodyOf(body: ModelRequest["body"]): string[] {
  const opener = 'const { openAsBlob } = await import("node:fs");';
  const open = ({ name }: File): string => `await openAsBlob(${JSON.stringify(name)})`;
  if (body instanceof File) return [opener, `const body = ${open(body)};`];
  if (body instanceof Upload) {
    const parts = body.parts.map(([name, value]) => {
      // FormData turns the line breaks of a plain part into CRLF.
      const text = (plain: string) =>
        /[\r\n]/.test(plain) ? `new Blob([${JSON.stringify(plain)}])` : JSON.stringify(plain);
      return `body.append(${JSON.stringify(name)}, ${value instanceof File ? open(value) : text(value)});`;
    });
    return [opener, "const body = new FormData();", ...parts];
  }
  let exact = true;
  const notation = {
    indent: "  ",
    scalar(each: unknown) {
      exact &&= each instanceof NumberList ? !FRAGILE.test(each.text) : !(each instanceof Literal);
      return JSON_TEXT.scalar(each);
    },
    fill: (item: string, count: number) => `Array(${count}).fill(${item})`,
  };
  const value = write(body, notation, "  ");
  if (exact) return [`const body = JSON.stringify(${value});`];
  return [
    "// As text, since JSON.stringify would change one of its numbers.",
    `const body = ${JSON.stringify(write(body, ONE_LINE))};`,
  ];
}
