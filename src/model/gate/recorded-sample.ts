import { stat } from "node:fs/promises";
import { resolve } from "node:path";
import { fileReasonOf, invalid, quote } from "../../base/status.ts";
import type { Gate } from "../../config/gate.ts";
import { RecordingReader } from "../../recording/reader.ts";
import type { TrafficRecord } from "../../recording/record.ts";
import { bytesOfExample, type Example } from "./sample.ts";

export interface RecordedSample {
  /** The one that gave its answers. */
  readonly version: number;
  /** At least one. */
  readonly examples: readonly Example[];
  /** Set if the file's end is cut or damaged, and the sample is smaller for it. */
  readonly warning: string | undefined;
}

/**
 * The first answers in the file, from the lowest version among them. So what a recording gains later, and what a
 * canary said beside the version that it is to replace, cannot vouch for an update. Throws if there are none.
 */
export async function readRecordedSample(
  gate: Gate & { readonly recording: string },
  model: string,
  directory: string,
  abort?: AbortSignal,
): Promise<RecordedSample> {
  const path = resolve(directory, gate.recording);
  const stats = await stat(path).catch((error: unknown) => {
    throw invalid(`cannot read the recording '${path}': ${fileReasonOf(error)}.`);
  });
  // Opening a pipe would wait for ever.
  if (!stats.isFile()) throw invalid(`the recording '${path}' is not a file.`);

  const reader = new RecordingReader(path);
  let lowest = Number.POSITIVE_INFINITY;
  let examples: Example[] = [];
  let keptBytes = 0;
  for await (const record of reader) {
    abort?.throwIfAborted();
    if (record.model !== model || !isReplayable(record)) continue;
    const version = versionOf(record);
    const example = exampleOf(record);
    const bytes = bytesOfExample(example);
    if (version > lowest || bytes > gate.maxBytes) continue;
    if (version < lowest) [lowest, examples, keptBytes] = [version, [], 0];
    keptBytes += bytes;
    if (keptBytes > gate.maxBytes || examples.push(example) === gate.maxRequests) break;
  }
  if (examples.length > 0) return { version: lowest, examples, warning: reader.warning };
  throw invalid(
    `the recording '${path}' holds no request to model ${quote(model)} that succeeded and fits ` +
      `'despina.gate.max_bytes'${reader.warning ? `: ${reader.warning}` : "."}`,
  );
}

function isReplayable({ cancelled, sequence, responses }: TrafficRecord): boolean {
  return !cancelled && !sequence && responses.every(({ error }) => !error);
}

/** A server that names none counts as earlier than any. */
function versionOf({ answeredVersion, askedVersion }: TrafficRecord): number {
  const version = answeredVersion || askedVersion;
  return /^\d{1,15}$/.test(version) ? Number(version) : 0;
}

function exampleOf({ request: { outputParameters, ...request }, responses }: TrafficRecord): Example {
  const classes = new Map<string, number>();
  for (const [name, parameters] of outputParameters) {
    const count = Number(parameters.get("classification"));
    if (count > 0) classes.set(name, count);
  }
  return { request, outputs: responses.flatMap(({ outputs }) => outputs), classes };
}
