/** What a model writes around its reasoning, at the start of its answer. */
export interface ReasoningMarks {
  readonly open: string;
  readonly close: string;
  /** What an answer without reasoning begins with. */
  readonly otherwise?: string;
  /** Whether the prompt has already opened it. */
  readonly isOpen?: boolean;
}

const FINAL_CHANNEL = "<|channel|>final<|message|>";

const MARKS: readonly ReasoningMarks[] = [
  { open: "<think>", close: "</think>" },
  { open: "[THINK]", close: "[/THINK]" },
  { open: "<|channel>thought", close: "<channel|>" },
  {
    open: "<|channel|>analysis<|message|>",
    close: `<|end|><|start|>assistant${FINAL_CHANNEL}`,
    otherwise: FINAL_CHANNEL,
  },
];

/** Those that the template knows, unless it has turned reasoning off by closing them. */
export function reasoningAfter(prompt: string, source: string): ReasoningMarks | undefined {
  const marks = MARKS.find(({ open, close }) => source.includes(open) || source.includes(close));
  const written = prompt.trimEnd();
  return marks && !written.endsWith(marks.close)
    ? { ...marks, isOpen: written.endsWith(marks.open) }
    : undefined;
}
