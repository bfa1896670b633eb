import type { Form } from "../grammar/form.ts";
import type { Conversation } from "./conversation.ts";
import type { ReasoningMarks } from "./reasoning.ts";
import type { ChatPrompt } from "./template.ts";

const SPACE: Form = { regex: "[ \\n]{0,4}" };
/** Where calls have no opener, this is what tells one from other text. */
const SIGN_OF_BARE_CALL = '"parameters":';

/** What the model may write, or undefined if that is anything. */
export function answerForm(conversation: Conversation, prompt: ChatPrompt): Form | undefined {
  const answer = afterReasoning(conversation, prompt);
  return answer && prompt.reasoning ? withReasoning(answer, prompt.reasoning) : answer;
}

function afterReasoning({ toolChoice, format }: Conversation, { syntax }: ChatPrompt): Form | undefined {
  const { callable, isRequired, allowsSeveral } = toolChoice;
  const json = format && { json: format.schema };
  if (callable.length === 0) return json;
  const { opener } = syntax;
  const rest = syntax.form(callable, allowsSeveral);
  const calls = opener ? { sequence: [{ text: opener }, rest] } : rest;
  if (isRequired) return calls;
  if (json) return { oneOf: [calls, json] };
  if (opener) return { oneOf: [{ textWithout: opener }, { sequence: [{ textThrough: opener }, rest] }] };
  return callable.some(({ strict }) => strict)
    ? { oneOf: [calls, { textWithout: SIGN_OF_BARE_CALL }] }
    : undefined;
}

function withReasoning(answer: Form, { open, close, otherwise, isOpen }: ReasoningMarks): Form {
  const rest = { sequence: [{ textThrough: close }, SPACE] };
  const whole = { sequence: [{ text: open }, rest] };
  const before = otherwise === undefined ? { optional: whole } : { oneOf: [whole, { text: otherwise }] };
  return { sequence: [isOpen ? rest : before, answer] };
}
