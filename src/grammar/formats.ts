const MONTH_AND_DAY = String.raw`(0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31`;
const FOURTH = "(0[48]|[2468][048]|[13579][26])";
const DATE = String.raw`((000[1-9]|00[1-9]\d|0[1-9]\d\d|[1-9]\d{3})-(${MONTH_AND_DAY})|(\d\d${FOURTH}|${FOURTH}00)-02-29)`;
const CLOCK = String.raw`([01]\d|2[0-3]):[0-5]\d`;
const TIME = String.raw`${CLOCK}:[0-5]\d(\.\d{1,9})?(Z|[+-]${CLOCK})`;

const COUNT = String.raw`\d{1,9}`;
const DURATION_TIME = `T(${COUNT}H(${COUNT}M(${COUNT}S)?)?|${COUNT}M(${COUNT}S)?|${COUNT}S)`;
const DURATION_DATE = `(${COUNT}Y(${COUNT}M(${COUNT}D)?)?|${COUNT}M(${COUNT}D)?|${COUNT}D)`;

const LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?";
/** Six of these stay within a name's 253 characters, with no need to count both. */
const SHORT_LABEL = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,39}[a-zA-Z0-9])?";
const ATOM = "[a-zA-Z0-9!#$%&'*+/=?^_`{|}~-]+";
const EMAIL = String.raw`${ATOM}(\.${ATOM})*@${LABEL}(\.${LABEL})+`;

const OCTET = String.raw`(25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d)`;
const HEX = "[0-9a-fA-F]";
const groups = (min: number, max: number): string =>
  max === 0 ? "" : `(${HEX}{1,4}(:${HEX}{1,4}){${Math.max(min - 1, 0)},${max - 1}})${min === 0 ? "?" : ""}`;
const IPV6 = [groups(8, 8), ...Array.from({ length: 8 }, (_, n) => `${groups(n, n)}::${groups(0, 7 - n)}`)];

const PATH_CHAR = `([a-zA-Z0-9._~!$&'()*+,;=:@-]|%${HEX}{2})`;
const AUTHORITY = String.raw`//[a-zA-Z0-9._~-]+(:\d{1,5})?`;
const QUERY = `(${PATH_CHAR}|[/?])*`;
const URI = String.raw`[a-zA-Z][a-zA-Z0-9+.-]*:(${AUTHORITY}|(///|/)?${PATH_CHAR}+)(/${PATH_CHAR}*)*(\?${QUERY})?(#${QUERY})?`;

/** For each format, the ordinary part of it, on which validators agree. */
export const FORMATS: ReadonlyMap<string, string> = new Map([
  ["date", DATE],
  ["time", TIME],
  ["date-time", `${DATE}T${TIME}`],
  ["duration", `P(${DURATION_DATE}(${DURATION_TIME})?|${DURATION_TIME}|${COUNT}W)`],
  ["email", EMAIL],
  ["idn-email", EMAIL],
  ["hostname", String.raw`${SHORT_LABEL}(\.${SHORT_LABEL}){0,5}`],
  ["ipv4", String.raw`${OCTET}(\.${OCTET}){3}`],
  ["ipv6", IPV6.join("|")],
  ["uuid", `${HEX}{8}(-${HEX}{4}){3}-${HEX}{12}`],
  ["uri", URI],
  ["iri", URI],
]);

/** The rest of JSON Schema's formats. Any other name, such as `password`, is an annotation. */
export const UNENFORCED_FORMATS: ReadonlySet<string> = new Set([
  "idn-hostname",
  "uri-reference",
  "iri-reference",
  "uri-template",
  "json-pointer",
  "relative-json-pointer",
  "regex",
]);
