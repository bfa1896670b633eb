/** The program of a TypeScript worker. */
import { writeSync } from "node:fs";
import type { ModelDefinition } from "../../../api/model.ts";
import { serveModel } from "../../../worker/child/serve.ts";
import { Descriptor } from "../../../worker/frame.ts";
import type { InstanceSettings } from "../plan.ts";
import { declarationOf, importDefinition } from "./definition.ts";
import { describeFault } from "./faults.ts";
import { ModelRuntime } from "./runtime.ts";

// The worker still ends, as any Node.js program would. This tells its clients why.
process.on("uncaughtExceptionMonitor", (fault) => writeSync(Descriptor.CONTROL, describeFault(fault)));

let definition: ModelDefinition;

serveModel(
  (plan: InstanceSettings, _log, server) => ModelRuntime.initialize(definition, plan, server),
  async (message) => {
    if (message.op === "import") definition = await importDefinition(message.entry, message.bundle);
    return message.op === "declare" ? declarationOf(definition) : undefined;
  },
);
