import type { Fields } from "../../tensor/json/fields.ts";
import type { Served } from "../openai/served-model.ts";
import { sendList } from "./answer.ts";
import { callForRows, MAX_ROWS } from "./calls.ts";
import { TOKENIZES } from "./conventions.ts";
import type { Rows } from "./rows.ts";
import { namedPrompt } from "./text-settings.ts";

/** Its offsets count bytes of UTF-8, and are null for a token that the tokenizer has added. */
interface Token {
  readonly id: number;
  readonly start: number | null;
  readonly stop: number | null;
}

export function tokensIn(rows: Rows, row: number): Token[] {
  return rows.list<Token>(TOKENIZES.output, row, ({ id }) => typeof id === "number");
}

export function tokenize(served: Served, fields: Fields): void {
  const items = fields.texts("inputs", MAX_ROWS);
  const addsSpecial = fields.boolean("add_special_tokens") ?? true;
  const settings = [namedPrompt(fields, served.model)];
  fields.finish();
  callForRows(served, { items, settings, outputs: [TOKENIZES.output] }, (rows) =>
    sendList(served.exchange, rows.count, (row) =>
      tokensIn(rows, row).filter(({ start }) => addsSpecial || start !== null),
    ),
  );
}
