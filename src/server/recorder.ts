import type { Scope } from "../base/scope.ts";
import { StatusError } from "../base/status.ts";
import type { RecordOptions } from "../recording/options.ts";
import { Recorder, type RecorderParts } from "../recording/recorder.ts";

/** A wrong path stops the start. A lack of room does not: it may come with any restart. */
export async function openRecorder(
  options: RecordOptions | undefined,
  parts: RecorderParts,
  owner: Scope,
): Promise<Recorder | undefined> {
  try {
    return options && owner.use(await Recorder.open(options, parts));
  } catch (thrown) {
    if (!(thrown instanceof StatusError) || thrown.code !== "UNAVAILABLE") throw thrown;
    parts.log.error(`${thrown.message} The server runs without a recording.`);
    return undefined;
  }
}
