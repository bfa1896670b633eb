import { invalid } from "../base/status.ts";
import { bytesOf } from "../contract/copies.ts";
import { SEQUENCE_END } from "../contract/inference.ts";
import type { TrafficRecord } from "../recording/record.ts";

export interface Numbered {
  /** Its place in the file, from 1. */
  readonly number: number;
  readonly record: TrafficRecord;
}

/** What is replayed in order: one request, or all that the file has of one sequence. */
export type Run = readonly Numbered[];

const MAX_HELD_BYTES = 256 * 2 ** 20;

interface Gathering {
  readonly steps: Numbered[];
  bytes: number;
  /** Once its end has been seen. */
  length: number | undefined;
}

/**
 * A sequence comes in one piece. Replaying steps as the file has them would keep many sequences open, and those
 * that wait for a slot on the server would hold up the steps that could free one. If the open ones outgrow the
 * memory, the newest wait for another pass over the file.
 */
export async function* runsOf(
  file: AsyncIterable<TrafficRecord>,
  isWanted: (record: TrafficRecord) => boolean,
  maxHeldBytes: number = MAX_HELD_BYTES,
): AsyncGenerator<Run> {
  let due: ReadonlySet<number> | undefined;
  /** The file may grow meanwhile. */
  let count = Number.POSITIVE_INFINITY;
  while (due?.size !== 0) {
    const open = new Map<number, Gathering>();
    const later = new Set<number>();
    let [number, heldBytes] = [0, 0];
    const take = (sequence: number): Run => {
      const { steps, bytes } = open.get(sequence) as Gathering;
      open.delete(sequence);
      heldBytes -= bytes;
      return steps.sort((a, b) => (a.record.sequence?.step ?? 0) - (b.record.sequence?.step ?? 0));
    };
    for await (const record of file) {
      if (number === count) break;
      number += 1;
      const { sequence, request, responses } = record;
      if ((due && !(sequence && due.has(sequence.number))) || !isWanted(record)) continue;
      if (!sequence) yield [{ number, record }];
      if (!sequence || later.has(sequence.number)) continue;

      const gathering = open.get(sequence.number) ?? { steps: [], bytes: 0, length: undefined };
      const bytes = bytesOf(request.inputs) + bytesOf(responses.flatMap(({ outputs }) => outputs));
      open.set(sequence.number, gathering);
      gathering.steps.push({ number, record });
      gathering.bytes += bytes;
      heldBytes += bytes;
      if (request.flags & SEQUENCE_END) gathering.length = sequence.step + 1;
      if (gathering.steps.length === gathering.length) yield take(sequence.number);
      while (heldBytes > maxHeldBytes && open.size > 1) {
        const newest = [...open.keys()].at(-1) as number;
        take(newest);
        later.add(newest);
      }
    }
    if (due && number < count)
      throw invalid("the recording cannot be read a second time. Give a file that stays as it is.");
    for (const sequence of open.keys()) yield take(sequence);
    [due, count] = [later, number];
  }
}
