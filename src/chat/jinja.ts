import { Template } from "@huggingface/jinja";

type Node = Record<string, unknown>;

/** Throws if it is not Jinja. */
export function compileTemplate(source: string): Template {
  // Python's Jinja does the same to line ends.
  const template = new Template(source.replace(/\r\n?/g, "\n"));
  writeNoneAsPython(template.parsed);
  return template;
}

/** The library cannot apply `string` to none. Qwen's templates do that to each optional argument's default. */
function writeNoneAsPython(value: unknown): void {
  if (typeof value !== "object" || value === null) return;
  for (const child of Object.values(value)) writeNoneAsPython(child);
  const node = value as Node;
  if (node.type !== "FilterExpression" || (node.filter as Node).value !== "string") return;
  const choice = new Template("{{ 'None' if x is none else x }}").parsed.body[0] as unknown as Node;
  (choice.condition as Node).operand = choice.falseExpr = node.operand;
  node.operand = choice;
}
