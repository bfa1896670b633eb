export type Format = (value: number | null | undefined) => string;

export const UNKNOWN = "–";

const ROUNDED = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });

export const amount: Format = (value) => {
  if (value === null || value === undefined || !Number.isFinite(value)) return UNKNOWN;
  return value >= 100 ? WHOLE.format(value) : ROUNDED.format(Math.round(value * 100) / 100);
};

function scaled(base: number, units: readonly string[]): Format {
  return (value) => {
    if (!value || value < 0) return amount(value);
    const power = Math.min(
      Math.max(Math.floor(Math.log(value) / Math.log(base) + 1e-9), 0),
      units.length - 1,
    );
    return `${amount(value / base ** power)} ${units[power]}`;
  };
}

/** Of microseconds. */
export const duration = scaled(1000, ["µs", "ms", "s"]);
export const size = scaled(1024, ["B", "KiB", "MiB", "GiB", "TiB"]);

/** Of a share from 0 to 1. One that is not zero never shows as zero. */
export const percent: Format = (value) =>
  typeof value === "number" && Number.isFinite(value) ? `${ROUNDED.format(value * 100)}%` : UNKNOWN;

export function listed(items: readonly string[]): string {
  return new Intl.ListFormat("en-GB").format(items);
}

export function versionList(versions: readonly (number | null | undefined)[]): string {
  return listed([...new Set(versions)].toSorted((a, b) => Number(a) - Number(b)).map((each) => `v${each}`));
}

/** What is known about something, on one line. */
export function dotted(...parts: readonly (string | false | undefined)[]): string {
  return parts.filter(Boolean).join(" · ");
}

/** As on the charts' axes, so that it can be found there. With its date, unless that is today. */
export function moment(time: number | string): string {
  const date = new Date(time);
  const clock = clockTime(date.getTime() / 1000);
  const day = date.toLocaleDateString();
  return day === new Date().toLocaleDateString() ? clock : `${day} ${clock}`;
}

export function counted(count: number, noun: string): string {
  return `${amount(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function clockTime(secs: number): string {
  return new Date(secs * 1000).toLocaleTimeString("en-GB");
}
