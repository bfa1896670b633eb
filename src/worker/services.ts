import type { Log } from "../base/log.ts";
import { invalid } from "../base/status.ts";
import type { Models } from "../contract/models.ts";
import type { MetricOwner } from "../metrics/custom.ts";

/** What a model may ask of the server at any time, from its import to its last destructor. */
export type ServiceQuestion =
  | { readonly op: "log"; readonly level: keyof Log; readonly message: string }
  | {
      readonly op: "openFamily";
      readonly handle: number;
      readonly name: string;
      readonly description: string;
      readonly kind: "counter" | "gauge" | "histogram";
    }
  | {
      readonly op: "openMetric";
      readonly handle: number;
      readonly family: number;
      readonly labels: Readonly<Record<string, string>>;
      /** Numbers travel as text, because JSON has no NaN or Infinity. */
      readonly buckets: readonly string[] | null;
    }
  | { readonly op: "closeFamily" | "value"; readonly handle: number }
  | { readonly op: "increment" | "set" | "observe"; readonly handle: number; readonly value: string }
  | { readonly op: "isModelReady"; readonly name: string; readonly version: number }
  | {
      readonly op: "loadModel";
      readonly name: string;
      readonly config: string;
      /** Base64, by path. */
      readonly files: Readonly<Record<string, string>>;
    }
  | { readonly op: "unloadModel"; readonly name: string; readonly dependents: boolean };

export interface Services {
  readonly log: Log;
  readonly metrics: MetricOwner;
  readonly models: Models;
}

export function serve(question: ServiceQuestion, { log, metrics, models }: Services): unknown {
  switch (question.op) {
    case "log":
      return log[question.level](question.message);
    case "openFamily":
      return metrics.openFamily(question.handle, question.name, question.description, question.kind);
    case "openMetric":
      return metrics.openMetric(
        question.handle,
        question.family,
        question.labels,
        question.buckets?.map(Number),
      );
    case "closeFamily":
      return metrics.closeFamily(question.handle);
    case "value":
      return String(metrics.value(question.handle));
    case "increment":
    case "set":
    case "observe":
      return metrics[question.op](question.handle, Number(question.value));
    case "isModelReady":
      return models.isReady(question.name, question.version);
    case "loadModel": {
      const files = Object.entries(question.files).map(
        ([path, content]) => [path, Buffer.from(content, "base64")] as const,
      );
      return models.load(question.name, {
        config: question.config || undefined,
        files: files.length > 0 ? new Map(files) : undefined,
      });
    }
    case "unloadModel":
      return models.unload(question.name, question.dependents);
    default:
      throw invalid(`the server does not know the question '${(question as { op: string }).op}'`);
  }
}
