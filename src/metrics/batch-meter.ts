import { FAMILIES } from "./families.ts";
import type { Page } from "./page.ts";

/** Why a batch took no more requests. docs/models/scheduling.md says what to do about each. */
export type CloseReason = "full" | "preferred_size" | "delay" | "queue_empty" | "shape" | "padding";

/** Where a dynamic batcher records its decisions. */
export interface BatchMeter {
  closed(reason: CloseReason): void;
  /** The elements of a batch's padded inputs: those that were sent, and those that were added. */
  padded(sent: number, added: number): void;
}

export class BatchCounts implements BatchMeter {
  readonly closes: Record<CloseReason, number> = {
    full: 0,
    preferred_size: 0,
    delay: 0,
    queue_empty: 0,
    shape: 0,
    padding: 0,
  };
  sentElements = 0;
  addedElements = 0;

  closed(reason: CloseReason): void {
    this.closes[reason] += 1;
  }

  padded(sent: number, added: number): void {
    this.sentElements += sent;
    this.addedElements += added;
  }

  addTo(page: Page, labelsWith: (name: string, value: string) => string, pads: boolean): void {
    for (const [reason, count] of Object.entries(this.closes)) {
      page.add(FAMILIES.batchesClosed, labelsWith("reason", reason), count);
    }
    if (!pads) return;
    page.add(FAMILIES.paddedElements, labelsWith("kind", "data"), this.sentElements);
    page.add(FAMILIES.paddedElements, labelsWith("kind", "padding"), this.addedElements);
  }
}
