/** Values that a log keeps apart from each other. Those that are undefined are left out. */
export type LogFields = Readonly<Record<string, string | number | boolean | readonly object[] | undefined>>;

export const LOG_FORMATS = ["default", "ISO8601", "json"] as const;

export type LogFormat = (typeof LOG_FORMATS)[number];

const LETTERS = { error: "E", warning: "W", info: "I", verbose: "I" } as const;

export type Level = keyof typeof LETTERS;

/** Control characters but tab and newline, other line breaks, and the marks that reorder text. */
export const UNSAFE = /(?![\t\n])[\p{Cc}\u2028\u2029\u202a-\u202e\u2066-\u2069]/gu;
const NEEDS_NO_QUOTES = /^[\w./:-]+$/;

/** Only the first line of an entry starts in the first column, so no message can pose as another entry. */
export function formatEntry(format: LogFormat, level: Level, message: string, fields?: LogFields): string {
  const time = new Date().toISOString();
  const { pid } = process;
  if (format === "json") {
    const entry = { time, level, pid, message: message.trimEnd(), ...fields };
    return `${JSON.stringify(entry).replace(UNSAFE, escaped)}\n`;
  }
  const start =
    format === "ISO8601"
      ? `${time.slice(0, 19)}Z ${LETTERS[level]}`
      : `${LETTERS[level]}${time.slice(5, 7)}${time.slice(8, 10)} ${time.slice(11, 23)}000`;
  const whole = fields ? message + showFields(fields) : message.trimEnd();
  const text = whole.replaceAll("\r\n", "\n").replace(UNSAFE, escaped).replaceAll("\n", "\n  ");
  // Parsers of Triton's log expect a `file:line` before the bracket.
  return `${start} ${pid} despina:0] ${text}\n`;
}

function showFields(fields: LogFields): string {
  let text = "";
  for (const [name, given] of Object.entries(fields)) {
    if (given === undefined) continue;
    const value = typeof given === "object" ? JSON.stringify(given) : given;
    text += ` ${name}=${NEEDS_NO_QUOTES.test(String(value)) ? value : JSON.stringify(value)}`;
  }
  return text;
}

export function escaped(character: string): string {
  return `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
}
