/** What a model's answer must look like. It is JSON, so that it can travel to a worker. */
export type Form =
  | { readonly text: string }
  /** A value that a JSON Schema accepts. If `lenient`, a keyword that cannot be enforced is skipped, not refused. */
  | { readonly json: unknown; readonly lenient?: boolean }
  /** Any text, even none, in which this does not occur. */
  | { readonly textWithout: string }
  /** Any text up to the end of the first occurrence of this. */
  | { readonly textThrough: string }
  /** The whole text matches it. */
  | { readonly regex: string }
  | { readonly sequence: readonly Form[] }
  | { readonly oneOf: readonly Form[] }
  | { readonly optional: Form }
  /** From one to so many times, with this text between. */
  | { readonly separated: readonly [Form, between: string, most: number] }
  /** Any number of times, even none. */
  | { readonly repeat: Form };
