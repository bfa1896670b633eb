import { writeSync } from "node:fs";
import koffi from "koffi";
import { messageOf } from "../../../base/status.ts";
import { BROKEN_CONTEXT } from "../../../contract/backend.ts";
import { Cuda } from "../../../gpu/cuda.ts";
import type { Channel } from "../../../worker/child/channel.ts";
import { Descriptor } from "../../../worker/frame.ts";
import type { SessionPlan } from "../plan.ts";

/** After a failed run. Only a new process gets a working context, and the server starts one when this one ends. */
export function exitIfContextBroke(
  { providers: [provider] }: SessionPlan,
  channel: Channel,
  failure: unknown,
): void {
  const fatal = provider && Cuda.load().fatalError(Number(provider.options.device_id));
  if (!fatal) return;
  channel.flush();
  writeSync(Descriptor.CONTROL, `${BROKEN_CONTEXT}: ${fatal.message}\n${messageOf(failure)}`);
  // Without exit handlers, which would wait for the other runs and call CUDA.
  koffi.load(null).func("void _exit(int)")(1);
}
