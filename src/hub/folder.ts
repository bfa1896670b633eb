/** The files of a model's folder, and the lines of a config.pbtxt. */

/** A file of a repository: its text, a file of the hub model, or a file of the package's pipeline/ folder. */
export type FileContent =
  { readonly text: string } | { readonly hub: string } | { readonly template: string };

/** By path inside a model's folder. */
export type Folder = Readonly<Record<string, FileContent>>;

/** By name. The one that clients call comes last. */
export type Models = ReadonlyMap<string, Folder>;

export type Parameters = Readonly<Record<string, string | number | boolean>>;

export const OPTIONAL = " optional: true";

export function input(name: string, type: string, dims: readonly number[] = [1], more: string = ""): string {
  return `input ${declaration(name, type, dims, more)}`;
}

export function output(name: string, type: string, dims: readonly number[] = [1], more: string = ""): string {
  return `output ${declaration(name, type, dims, more)}`;
}

function declaration(name: string, type: string, dims: readonly number[], more: string): string {
  return `{ name: ${literal(name)} data_type: TYPE_${type} dims: [${dims.join(", ")}]${more} }`;
}

export function originLine(origin: string): string {
  return `# From ${origin.replace(/\p{Cc}/gu, " ")}`;
}

export function parameterLines(parameters: Parameters): string[] {
  return Object.entries(parameters).map(
    ([key, value]) => `parameters { key: ${literal(key)} value { string_value: ${literal(String(value))} } }`,
  );
}

/** Text from the hub stays text. Protobuf reads JSON's escapes. */
export function literal(text: string): string {
  return JSON.stringify(text);
}

export function lines(...each: readonly string[]): FileContent {
  return { text: `${each.join("\n")}\n` };
}
