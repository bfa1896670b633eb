/** What a model of sentence-transformers asks that library to import. */
import { join } from "node:path";
import { invalid, quote } from "../../base/status.ts";
import { fieldsOf, readJson } from "../files.ts";
import { MODULES_FILE } from "../sentence-settings.ts";
import type { Source } from "../source.ts";

const OWN_STAGE = /^sentence_transformers(\.\w+)+$/;
const OWN_ACTIVATION = /^torch\.nn\.(modules\.\w+\.)?[A-Z]\w*$/;

/**
 * Refuses before the weights are downloaded. The library has a check of its own, but that puts Tanh in the place
 * of an activation that it does not trust, and so gives other vectors.
 */
export async function refuseForeignStages({ files, choices }: Source): Promise<void> {
  if (choices.trustsCode) return;
  const foreign = (file: string, name: unknown): Error =>
    invalid(
      `${quote(file)} of ${files.label} names ${quote(String(name))}, which would run code of its publisher's ` +
        "choice. If you trust that, add --trust-remote-code.",
    );
  for (const { type, path } of Object.values(await readJson(files, MODULES_FILE)).map(fieldsOf)) {
    if (!OWN_STAGE.test(String(type))) throw foreign(MODULES_FILE, type);
    if (!String(type).endsWith(".Dense")) continue;
    const file = join(String(path ?? ""), "config.json");
    const activation = (await readJson(files, file)).activation_function;
    if (activation !== undefined && !OWN_ACTIVATION.test(String(activation))) throw foreign(file, activation);
  }
}
