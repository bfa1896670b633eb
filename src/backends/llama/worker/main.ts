/** The program of a llama worker. */
import { writeSync } from "node:fs";
import { messageOf } from "../../../base/status.ts";
import { serveModel } from "../../../worker/child/serve.ts";
import { Descriptor } from "../../../worker/frame.ts";
import type { InstancePlan } from "../plan.ts";
import { Library } from "./library.ts";
import { Model } from "./model.ts";
import { startInstance } from "./start.ts";

// A step that fails leaves the KV cache in an unknown state, so the worker ends. This tells its clients why.
process.on("uncaughtExceptionMonitor", (fault) => writeSync(Descriptor.CONTROL, messageOf(fault)));

let loaded: Library | undefined;

/** Not at the start, so that a failure is the answer to a message. */
function library(): Library {
  loaded ??= new Library();
  return loaded;
}

serveModel(
  (plan: InstancePlan, _log, server) => startInstance(library(), plan, server),
  (message) => (message.op === "readVocabulary" ? Model.chatFormatOf(library(), message.file) : undefined),
);
