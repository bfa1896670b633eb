export interface Family {
  readonly name: string;
  readonly kind: "counter" | "gauge" | "histogram" | "summary";
  readonly help: string;
}

/** Every name that a family takes up on the page. */
export function namesOf({ name, kind }: Pick<Family, "name" | "kind">): string[] {
  if (kind === "histogram") return [name, `${name}_count`, `${name}_sum`, `${name}_bucket`];
  return kind === "summary" ? [name, `${name}_count`, `${name}_sum`] : [name];
}

/** What stands between the braces, sorted by name. The names must be valid and distinct. */
export function showLabels(labels: Iterable<readonly [name: string, value: string]>): string {
  return [...labels]
    .sort(([a], [b]) => (a < b ? -1 : 1))
    .map(([name, value]) => `${name}="${escapeText(value).replaceAll('"', '\\"')}"`)
    .join(",");
}

export function withLabel(labels: string, name: string, value: number | string): string {
  const label = showLabels([[name, typeof value === "number" ? showNumber(value) : value]]);
  return labels === "" ? label : `${labels},${label}`;
}

function escapeText(text: string): string {
  return text.replaceAll("\\", "\\\\").replaceAll("\n", "\\n");
}

function showNumber(value: number): string {
  if (value === Number.POSITIVE_INFINITY) return "+Inf";
  return value === Number.NEGATIVE_INFINITY ? "-Inf" : String(value);
}

/** One scrape in Prometheus's text format. Samples may come in any order: it keeps a family's together. */
export class Page {
  readonly #sections = new Map<Family, string>();

  add(family: Family, labels: string, value: number, suffix = ""): void {
    const { name, help, kind } = family;
    const before =
      this.#sections.get(family) ?? `# HELP ${name} ${escapeText(help)}\n# TYPE ${name} ${kind}\n`;
    const braces = labels === "" ? "" : `{${labels}}`;
    this.#sections.set(family, `${before}${name}${suffix}${braces} ${showNumber(value)}\n`);
  }

  toString(): string {
    return [...this.#sections.values()].join("");
  }
}
