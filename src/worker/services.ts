import type { Log } from "../base/log.ts";
import { invalid } from "../base/status.ts";
import type { Models } from "../contract/models.ts";
import type { MetricOwner } from "../metrics/custom.ts";
import type { ServiceMessage } from "./messages.ts";

export interface Services {
  readonly log: Log;
  readonly metrics: MetricOwner;
  readonly models: Models;
}

export function serve(message: ServiceMessage, { log, metrics, models }: Services): unknown {
  switch (message.op) {
    case "ping":
      return undefined;
    case "log":
      return log[message.level](message.message);
    case "openFamily":
      return metrics.openFamily(message.handle, message.name, message.description, message.kind);
    case "openMetric":
      return metrics.openMetric(message.handle, message.family, message.labels, message.buckets?.map(Number));
    case "closeFamily":
      return metrics.closeFamily(message.handle);
    case "value":
      return String(metrics.value(message.handle));
    case "increment":
    case "set":
    case "observe":
      return metrics[message.op](message.handle, Number(message.value));
    case "observeAll":
      for (const value of message.values) metrics.observe(message.handle, value);
      return undefined;
    case "isModelReady":
      return models.isReady(message.name, message.version);
    case "loadModel": {
      const files = Object.entries(message.files).map(
        ([path, content]) => [path, Buffer.from(content, "base64")] as const,
      );
      return models.load(message.name, {
        config: message.config || undefined,
        files: files.length > 0 ? new Map(files) : undefined,
      });
    }
    case "unloadModel":
      return models.unload(message.name, message.dependents);
    default:
      throw invalid(`the server does not know the message '${(message as { op: string }).op}'`);
  }
}
