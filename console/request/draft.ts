/** What has been put into one field of a form. */
export interface Draft {
  readonly text: string;
  /** Takes the place of the text. After a reload, only its name is left. */
  readonly file?: { readonly name: string; readonly blob?: Blob };
  /** If it is empty, it is worked out from the values. */
  readonly shape?: string;
  /** The rest are answers to what the values left open. */
  readonly encoding?: "windows-1252";
  readonly commas?: "separate" | "decimal" | "thousands";
  readonly split?: "none" | "lines" | "csv";
  readonly header?: boolean;
  readonly column?: number;
}

/** Another way to read a draft, which one click takes. */
export interface Choice {
  readonly label: string;
  readonly change: Partial<Draft>;
}

/** What a draft stands for. The notes tell all that was not taken as written. */
export interface Reading<T> {
  readonly value: T;
  readonly notes?: readonly string[];
  readonly choices?: readonly Choice[];
}

/** Says what to mend in a field. */
export class Mistake extends Error {
  readonly choices: readonly Choice[];

  constructor(message: string, choices: readonly Choice[] = []) {
    super(message);
    this.choices = choices;
  }
}

/** Is in the box of the shape, and not in that of the values. */
export class ShapeMistake extends Mistake {}

/** Is no cause for alarm until the form is sent. */
export class Missing extends Mistake {}

export function cut(text: string, most: number): string {
  return text.length > most ? `${text.slice(0, most)}…` : text;
}

export function quote(text: string): string {
  return `'${cut(text, 40)}'`;
}
