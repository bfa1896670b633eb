import { shellQuoted } from "../../../src/base/shell-quoted.ts";
import { JSON_TEXT, write } from "../../data/json.ts";
import { FILE_TYPE, type ModelRequest, Upload } from "../request.ts";
import type { Secret } from "./secret.ts";

/** Linux takes 128 KiB in one argument, and a character is up to three bytes. */
const LONGEST_ARGUMENT = 40_000;

export function asCurl({ url, body, streams }: ModelRequest, secrets: readonly Secret[]): string {
  const command = [
    `curl ${streams ? "-N " : ""}${shellQuoted(url)}`,
    ...(body instanceof Upload
      ? []
      : [`-H 'Content-Type: ${body instanceof File ? FILE_TYPE : "application/json"}'`]),
    ...secrets.map(
      ({ header, prefix, variable }) => `-H ${shellQuoted(`${header}: ${prefix}`)}"$${variable}"`,
    ),
  ];
  if (body instanceof File)
    return [...command, `--data-binary ${shellQuoted(`@./${body.name}`)}`].join(" \\\n  ");
  if (body instanceof Upload) return withForm(command, body);
  // JSON holds no bare NUL, so NULs can mark what the shell is to repeat. The space keeps -1 from being a flag.
  const fill = (item: string, count: number): string =>
    `[\0"$(yes ${shellQuoted(item.replace(/^-/, " -"))} | head -n ${count} | paste -sd, -)"\0]`;
  const text = write(body, { ...JSON_TEXT, fill });
  const data = text.split("\0").map((piece, at) => (at % 2 === 0 ? shellQuoted(piece) : piece));
  if (data.length === 1 && text.length <= LONGEST_ARGUMENT)
    return [...command, `-d ${data[0]}`].join(" \\\n  ");
  // printf is built in, so nothing is too long for it.
  return `printf %s ${data.join("")} |\n${[...command, "-d @-"].join(" \\\n  ")}`;
}

/** A part that is too long for an argument goes through a file. */
function withForm(command: readonly string[], { parts }: Upload): string {
  const lines: string[] = [];
  const options = parts.map(([name, value], at) => {
    if (value instanceof File)
      return `-F ${shellQuoted(`${name}=@"./${value.name.replace(/["\\]/g, "\\$&")}"`)}`;
    if (value.length <= LONGEST_ARGUMENT) return `--form-string ${shellQuoted(`${name}=${value}`)}`;
    lines.push(`part${at}=$(mktemp) && printf %s ${shellQuoted(value)} > "$part${at}"`);
    return `-F ${shellQuoted(`${name}=<`)}"$part${at}"`;
  });
  return [...lines, [...command, ...options].join(" \\\n  ")].join("\n");
}
