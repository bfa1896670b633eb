import { isRecord, parseExact } from "../../data/json.ts";
import { Mistake } from "../draft.ts";
import type { FieldSpec } from "../use-fields.ts";

/** An optional JSON object, such as `sample`. */
export function objectField(id: string, label: string, sample: string): FieldSpec<object | undefined> {
  return {
    id,
    label,
    type: "JSON, optional",
    hint: sample,
    first: { text: "" },
    isLine: true,
    read({ text }) {
      if (text.trim() === "") return { value: undefined };
      try {
        const value = parseExact(text.trim());
        if (isRecord(value)) return { value };
      } catch {
        // The message below serves for this too.
      }
      throw new Mistake(`Write a JSON object, such as ${sample}.`);
    },
  };
}

/** More fields for the body of a task's route, whose refusals start with the name of the field. */
export function optionsField(
  task: string,
  sample: string,
  own: readonly string[],
): FieldSpec<object | undefined> {
  const field = objectField(`options of ${task}`, "Options", sample);
  return {
    ...field,
    async read(draft, signal) {
      const reading = await field.read(draft, signal);
      const taken = own.find((key) => Object.hasOwn(reading.value ?? {}, key));
      if (taken) throw new Mistake(`The form itself sets '${taken}'. Leave it out.`);
      return reading;
    },
    isBlamed(message) {
      const name = /^'(\w+)/.exec(message)?.[1];
      return name !== undefined && !own.includes(name);
    },
  };
}
