import { quote, StatusError } from "../../base/status.ts";
import { FieldError } from "../../tensor/json/fields.ts";
import type { ErrorFormat } from "../transport/exchange.ts";

/** The model broke the convention that it declares. */
export function badOutput(model: string, output: string, problem: string): StatusError {
  return new StatusError("INTERNAL", `output ${quote(output)} of model ${quote(model)} ${problem}`);
}

export const openAiError: ErrorFormat = (message, status, cause) =>
  JSON.stringify({
    error: {
      message,
      type: status >= 500 ? "server_error" : status === 429 ? "rate_limit_error" : "invalid_request_error",
      param: cause instanceof FieldError ? cause.field.slice(0, 200) : null,
      code: codeOf(status, cause),
    },
  });

function codeOf(status: number, cause: StatusError | undefined): string | null {
  if (status === 429) return "rate_limit_exceeded";
  if (status === 401) return "invalid_api_key";
  if (cause?.message.includes("maximum context length is")) return "context_length_exceeded";
  return cause?.code === "NOT_FOUND" ? "model_not_found" : null;
}
