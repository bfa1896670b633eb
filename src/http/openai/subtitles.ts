import type { Segment } from "../tasks/speech.ts";

export function subRip(segments: readonly Segment[]): string {
  return segments
    .map(
      (segment, at) => `${at + 1}\n${span(segment, ",")}\n${oneLine(segment).replace(/-{2,}>/g, "->")}\n\n`,
    )
    .join("");
}

export function webVtt(segments: readonly Segment[]): string {
  const escaped = (text: string): string =>
    text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  return `WEBVTT\n\n${segments.map((segment) => `${span(segment, ".")}\n${escaped(oneLine(segment))}\n\n`).join("")}`;
}

/** A blank line would end the cue. */
function oneLine({ text }: Segment): string {
  return text.trim().replace(/\s+/g, " ");
}

function span({ start, end }: Segment, decimalMark: string): string {
  return `${clockTime(start, decimalMark)} --> ${clockTime(end, decimalMark)}`;
}

function clockTime(seconds: number, decimalMark: string): string {
  const ms = Math.max(0, Math.round(seconds * 1000));
  const digits = (value: number, count = 2): string => String(Math.floor(value)).padStart(count, "0");
  return `${digits(ms / 3_600_000)}:${digits((ms / 60_000) % 60)}:${digits((ms / 1000) % 60)}${decimalMark}${digits(ms % 1000, 3)}`;
}
