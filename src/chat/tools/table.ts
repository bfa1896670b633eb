import { HERMES } from "./hermes.ts";
import { LLAMA3 } from "./llama3.ts";
import { MISTRAL, MISTRAL_LIST } from "./mistral.ts";
import { QWEN_XML } from "./qwen-xml.ts";
import type { ToolSyntax } from "./syntax.ts";

/** The first whose sign a template shows is that template's. */
export const TOOL_SYNTAXES: readonly ToolSyntax[] = [HERMES, QWEN_XML, MISTRAL, MISTRAL_LIST, LLAMA3];
