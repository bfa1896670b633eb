import { JSON_TEXT, Literal, ONE_LINE, write } from "../../data/json.ts";
import type { ModelRequest } from "../request.ts";
import type { Secret } from "./secret.ts";

const READ_STREAM = `let rest = "";
for await (const text of response.body!.pipeThrough(new TextDecoderStream())) {
  const events = (rest + text).split("\\n\\n");
  rest = events.pop()!;
  for (const event of events) console.log(event.slice("data: ".length));
}`;

export function asTypeScript({ url, body, streams }: ModelRequest, secrets: readonly Secret[]): string {
  const headers = secrets.map(
    ({ header, prefix, variable }) =>
      `    ${JSON.stringify(header)}: \`${prefix}\${process.env.${variable}}\`,\n`,
  );
  return `const url = ${JSON.stringify(url)};
${bodyOf(body)}

const response = await fetch(url, {
  method: "POST",
  headers: {
    "Content-Type": "application/json",
${headers.join("")}  },
  body,
});
if (!response.ok) throw new Error(await response.text());
${streams ? READ_STREAM : "console.log(await response.text());"}`;
}

function bodyOf(body: object): string {
  let exact = true;
  const value = write(body, {
    indent: "  ",
    scalar(each) {
      exact &&= !(each instanceof Literal);
      return JSON_TEXT.scalar(each);
    },
    fill: (item, count) => `Array(${count}).fill(${item})`,
  });
  if (exact) return `const body = JSON.stringify(${value});`;
  return `// As text, since JSON.stringify would change one of its numbers.\nconst body = ${JSON.stringify(write(body, ONE_LINE))};`;
}
