import { JSON_TEXT, type Notation, write } from "../../data/json.ts";
import { FILE_TYPE, type ModelRequest, Upload } from "../request.ts";
import type { Secret } from "./secret.ts";

const WORDS: Record<string, string> = {
  true: "True",
  false: "False",
  null: "None",
  NaN: 'float("nan")',
  Infinity: 'float("inf")',
};

const PYTHON: Notation = {
  indent: "    ",
  scalar(value) {
    const text = JSON_TEXT.scalar(value);
    return typeof value === "string"
      ? text
      : text.replace(/true|false|null|NaN|Infinity/g, (word) => WORDS[word] as string);
  },
  fill: (item, count) => `[${item}] * ${count}`,
};

const READ_STREAM = `for line in response:
            if line.startswith(b"data: "):
                print(line[6:].decode(errors="replace"), end="", flush=True)`;
const READ_WHOLE = 'print(response.read().decode(errors="replace"))';

/** With the standard library alone, so that it runs anywhere. */
export function asPython({ url, body, streams }: ModelRequest, secrets: readonly Secret[]): string {
  const headers = secrets.map(
    ({ header, prefix, variable }) =>
      `headers[${JSON.stringify(header)}] = ${prefix && `"${prefix}" + `}os.environ["${variable}"]\n`,
  );
  const { imports, code, type } = bodyOf(body);
  const modules = [...imports, ...(secrets.length > 0 ? ["import os"] : []), "import sys"];
  const isWhole = (line: string): number => Number(line.startsWith("import"));
  return `${modules.sort((a, b) => isWhole(b) - isWhole(a) || a.localeCompare(b)).join("\n")}
from urllib.error import HTTPError
from urllib.request import Request, urlopen

url = ${JSON.stringify(url)}
${code}
headers = {"Content-Type": ${type}}
${headers.join("")}
try:
    with urlopen(Request(url, data, headers)) as response:
        ${streams ? READ_STREAM : READ_WHOLE}
except HTTPError as error:
    sys.exit(f"HTTP {error.code}: {error.read().decode(errors='replace')}")`;
}

/** The code sets `data`. */
function bodyOf(body: ModelRequest["body"]): { imports: string[]; code: string; type: string } {
  const read = ({ name }: File): string => `Path(${JSON.stringify(name)}).read_bytes()`;
  if (body instanceof File) {
    return { imports: ["from pathlib import Path"], code: `data = ${read(body)}`, type: `"${FILE_TYPE}"` };
  }
  if (!(body instanceof Upload)) {
    const code = `body = ${write(body, PYTHON)}\ndata = json.dumps(body).encode()`;
    return { imports: ["import json"], code, type: '"application/json"' };
  }
  const parts = body.parts.map(([name, value]) => {
    const field = `name="${name.replace(/["\\]/g, "\\$&")}"${value instanceof File ? '; filename="file"' : ""}`;
    const content = value instanceof File ? read(value) : `${JSON.stringify(value)}.encode()`;
    return `    ('${field.replace(/['\\]/g, "\\$&")}', ${content}),\n`;
  });
  return {
    imports: ["import uuid", "from pathlib import Path"],
    code: String.raw`parts = [
${parts.join("")}]
boundary = uuid.uuid4().hex
data = b"".join(
    f"--{boundary}\r\nContent-Disposition: form-data; {field}\r\n\r\n".encode() + value + b"\r\n"
    for field, value in parts
) + f"--{boundary}--\r\n".encode()`,
    type: 'f"multipart/form-data; boundary={boundary}"',
  };
}
