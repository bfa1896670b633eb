/** Labels for texts, their words and pictures, in the forms of Hugging Face's servers. */
import { quote } from "../../base/status.ts";
import type { Steps } from "../../base/steps.ts";
import { FieldError, type Fields } from "../../tensor/json/fields.ts";
import type { Payload } from "../../tensor/payload.ts";
import type { Served } from "../openai/served-model.ts";
import { activationOf } from "./activation.ts";
import { sendList } from "./answer.ts";
import { callForRows, MAX_COUNT, MAX_ROWS, type RowRequest } from "./calls.ts";
import type { Rows } from "./rows.ts";
import { truncation } from "./text-settings.ts";

/** An image classifier gives fewer only if it has no more. */
const USUAL_TOP_LABELS = 5;

interface Prediction {
  readonly label: string;
  readonly score: number;
}

/** As /predict reads it: two strings are one pair, and a batch is a list of lists. */
export function predict(served: Served, fields: Fields): void {
  const given = fields.take("inputs") ?? fields.missing("inputs");
  const isBatch = Array.isArray(given) && Array.isArray(given[0]);
  const rows: unknown[] = isBatch ? given : [[given].flat()];
  if (!rows.every(isTextOrPair) || rows.length > MAX_ROWS) {
    throw fields.error(
      "inputs",
      `must be a string, a pair of strings, or up to ${MAX_ROWS} lists of one or two strings`,
    );
  }
  classifyRows(
    served,
    fields,
    { items: rows.map(([text]) => text), pairs: rows.map(([, pair]) => pair) },
    isBatch,
  );
}

/** As the root path reads it: a list is a batch, and there is always a list for each text. */
export function classifyTexts(served: Served, fields: Fields): void {
  const given = fields.copyOf("inputs");
  if (Array.isArray(given) && Array.isArray(given[0])) predict(served, fields);
  else classifyRows(served, fields, { items: fields.texts("inputs", MAX_ROWS) }, true);
}

function isTextOrPair(row: unknown): row is [string, string?] {
  return (
    Array.isArray(row) &&
    (row.length === 1 || row.length === 2) &&
    row.every((text) => typeof text === "string")
  );
}

function classifyRows(
  served: Served,
  fields: Fields,
  texts: Pick<RowRequest, "items" | "pairs">,
  isBatch: boolean,
): void {
  const settings = [truncation(fields)];
  const best = Number(fields.integer("top_k", 1n, MAX_COUNT) ?? MAX_COUNT);
  checkActivation(served, fields);
  fields.finish();
  const labels = served.model.labels.get("scores") ?? [];
  callForRows(served, { ...texts, settings, outputs: ["scores"] }, (rows) =>
    sendRows(served, rows, isBatch, (row): Prediction[] =>
      rows
        .numbers("scores", row)
        .map((score, index) => ({ label: labels[index] ?? `LABEL_${index}`, score }))
        .sort((a, b) => b.score - a.score)
        .slice(0, best),
    ),
  );
}

export function findEntities(served: Served, fields: Fields): void {
  const isBatch = Array.isArray(fields.copyOf("inputs"));
  const items = fields.texts("inputs", MAX_ROWS);
  const settings = [truncation(fields)];
  fields.finish({ aggregation_strategy: ['"simple"'], ignore_labels: ['["O"]'] });
  callForRows(served, { items, settings, outputs: ["entities"] }, (rows) =>
    sendRows(served, rows, isBatch, (row) =>
      rows.list("entities", row, (entity) => typeof entity === "object"),
    ),
  );
}

export function classifyImages(served: Served, fields: Fields, file?: Payload): void {
  const isBatch = Array.isArray(fields.copyOf("inputs"));
  const items = file ?? fields.texts("inputs", MAX_ROWS);
  const best = fields.integer("top_k", 1n, MAX_COUNT);
  checkActivation(served, fields);
  fields.finish();
  callForRows(served, { items, outputs: ["top_labels", "top_scores"] }, (rows) =>
    sendRows(served, rows, isBatch, (row): Prediction[] => {
      const [labels, scores] = [rows.strings("top_labels", row), rows.numbers("top_scores", row)];
      if (best !== undefined && best > labels.length && labels.length >= USUAL_TOP_LABELS) {
        throw new FieldError(
          "top_k",
          `is ${best}, but model ${quote(served.model.name)} gives its best ${labels.length}. Ask for no more.`,
        );
      }
      return labels
        .slice(0, Number(best ?? MAX_COUNT))
        .map((label, at) => ({ label, score: scores[at] as number }));
    }),
  );
}

/** A softmax cannot be undone, so a client can have only the scores that the model gives. */
function checkActivation(served: Served, fields: Fields): void {
  const named = fields.string("function_to_apply");
  const [field, wanted] = fields.boolean("raw_scores")
    ? ["raw_scores", "none"]
    : ["function_to_apply", named];
  if (wanted === undefined || wanted === activationOf(served)) return;
  throw fields.error(
    field,
    `asks for other scores than model ${quote(served.model.name)} is known to give. ` +
      `Leave it out, or set the parameter 'activation' of its last step to ${JSON.stringify(wanted.slice(0, 20))}.`,
  );
}

function sendRows(
  { exchange }: Served,
  rows: Rows,
  isBatch: boolean,
  listAt: (row: number) => unknown[],
): Steps<void> {
  if (isBatch) return sendList(exchange, rows.count, listAt);
  const list = listAt(0);
  return sendList(exchange, list.length, (at) => list[at]);
}
