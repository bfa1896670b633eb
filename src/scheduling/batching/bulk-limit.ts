import { US_PER_SECOND } from "../../base/clock.ts";

/** A batch this long gains nothing from more rows, and a small request may have to wait for it. */
const TARGET_US = US_PER_SECOND / 2;
const FIRST_ROWS = 4;
/** A request's rows come sorted by length, so the next may cost more than the last. */
const MAX_GROWTH = 4;
/** After this, the rows are likely another request's. */
const STALE_US = 2 * US_PER_SECOND;

/** How many bulk rows a batch may take, by how long the last ones took. */
export class BulkLimit {
  #rows = FIRST_ROWS;
  #measuredUs = Number.NEGATIVE_INFINITY;

  rowsAt(nowUs: number): number {
    return nowUs - this.#measuredUs < STALE_US ? this.#rows : FIRST_ROWS;
  }

  record(rows: number, tookUs: number, nowUs: number): void {
    const fitting = Math.floor((rows * TARGET_US) / Math.max(tookUs, 1));
    this.#rows = Math.max(Math.min(fitting, this.rowsAt(nowUs) * MAX_GROWTH), 1);
    this.#measuredUs = nowUs;
  }
}
