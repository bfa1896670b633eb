export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** JSON, as the model wrote it. */
  readonly arguments: string;
}

export interface Message {
  readonly role: "system" | "user" | "assistant" | "tool";
  readonly content: string;
  readonly name?: string | undefined;
  /** These two are an assistant's. */
  readonly reasoning?: string | undefined;
  readonly toolCalls?: readonly ToolCall[] | undefined;
  /** The call that a tool's message answers. */
  readonly toolCallId?: string | undefined;
}

export interface Tool {
  readonly name: string;
  readonly description: string;
  /** A JSON Schema. */
  readonly parameters: Readonly<Record<string, unknown>>;
  /** Whether all of the schema must be enforced. */
  readonly strict: boolean;
}

export interface ToolChoice {
  /** Those that the answer may call. */
  readonly callable: readonly Tool[];
  readonly isRequired: boolean;
  readonly allowsSeveral: boolean;
}

export interface ResponseFormat {
  readonly schema: unknown;
  /** Whether the prompt tells the model of it. */
  readonly isShown: boolean;
  readonly description?: string | undefined;
}

/** What a client asks of a chat model, whichever route it came by. */
export interface Conversation {
  readonly messages: readonly Message[];
  /** Those that the model is told of. */
  readonly tools: readonly Tool[];
  readonly toolChoice: ToolChoice;
  readonly format: ResponseFormat | undefined;
  /** More variables for the template. */
  readonly variables: Readonly<Record<string, unknown>>;
}
