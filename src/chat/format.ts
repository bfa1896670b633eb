/** How a model's messages become a prompt. */
export interface ChatFormat {
  /** Jinja. */
  readonly source: string | undefined;
  /** The one for conversations with tools, where that is another. */
  readonly toolSource: string | undefined;
  /** The template's variables, such as `bos_token`. */
  readonly specialTokens: Readonly<Record<string, string>>;
  /** The texts that stand for a token in a prompt, but must not in a message. */
  readonly controlTokens: readonly string[];
}
