import { JSON_TEXT, type Notation, write } from "../../data/json.ts";
import type { ModelRequest } from "../request.ts";
import type { Secret } from "./secret.ts";

const WORDS = new Map([
  ["true", "True"],
  ["false", "False"],
  ["null", "None"],
  ["NaN", 'float("nan")'],
  ["Infinity", 'float("inf")'],
  ["-Infinity", 'float("-inf")'],
]);

const PYTHON: Notation = {
  indent: "    ",
  scalar(value) {
    const text = JSON_TEXT.scalar(value);
    return WORDS.get(text) ?? text;
  },
  fill: (item, count) => `[${item}] * ${count}`,
};

const READ_STREAM = `for line in response:
        if line.startswith(b"data: "):
            print(json.loads(line[6:]))`;

/** With the standard library alone, so that it runs anywhere. */
export function asPython({ url, body, streams }: ModelRequest, secrets: readonly Secret[]): string {
  const headers = secrets.map(
    ({ header, prefix, variable }) =>
      `headers[${JSON.stringify(header)}] = ${prefix && `"${prefix}" + `}os.environ["${variable}"]\n`,
  );
  return `import json
${secrets.length > 0 ? "import os\n" : ""}from urllib.request import Request, urlopen

url = ${JSON.stringify(url)}
headers = {"Content-Type": "application/json"}
${headers.join("")}body = ${write(body, PYTHON)}

request = Request(url, json.dumps(body).encode(), headers)
with urlopen(request) as response:
    ${streams ? READ_STREAM : "print(json.load(response))"}`;
}
