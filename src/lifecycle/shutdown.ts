import { US_PER_SECOND, within } from "../base/clock.ts";
import type { Leases } from "../base/lease.ts";
import { type StatusError, unavailable } from "../base/status.ts";
import type { Generation } from "../model/generation.ts";
import type { Catalog } from "./catalog.ts";
import type { ModelControl } from "./control.ts";
import type { LifecycleParts } from "./parts.ts";

export interface ShutdownHost {
  readonly catalog: Catalog;
  readonly control: ModelControl;
  /** See `RolloutControl`. */
  readonly lateShadows: Leases;
  /** Aborting it refuses loads that have not begun. */
  readonly closing: AbortController;
  /** Aborting it stops the loads that have. */
  readonly abandoning: AbortController;
}

/** A model that is nearly loaded may finish, and is then finalized like any other. */
const LOAD_GRACE_US = 5 * US_PER_SECOND;
/** A model that hangs uses up the timeout. The others still get their `finalize`, within these bounds. */
const LEAST_FINALIZE_US = 2 * US_PER_SECOND;
const MOST_EXTRA_FINALIZE_US = 10 * US_PER_SECOND;

export function shuttingDown(): StatusError {
  return unavailable("Server is stopping and takes no new requests. Retry on another server.");
}

/**
 * Lets accepted work end, then tears every model down. Admission has closed already; `accepted` are the
 * requests that came through it. Returns false if anything had to be cut short.
 */
export async function shutDown(
  host: ShutdownHost,
  parts: LifecycleParts,
  accepted: Leases,
  timeoutUs: number,
): Promise<boolean> {
  const { catalog, control } = host;
  const { clock, log } = parts;
  const deadlineUs = clock.nowUs() + timeoutUs;
  const leftUs = (): number => Math.max(deadlineUs - clock.nowUs(), 0);
  const generations = (): Generation[] => catalog.all().flatMap((entry) => entry.generations());
  const late = `within --exit-timeout-secs (${timeoutUs / US_PER_SECOND})`;

  // 1. Every model stays reachable meanwhile: ensembles and BLS calls under way need them.
  const finished = await within(clock, timeoutUs, workEnded(accepted, generations));
  host.closing.abort(shuttingDown());
  parts.store.close?.(shuttingDown());
  if (!finished) {
    log.error(`${accepted.count} requests, or open sequences, did not end ${late}, and are cut short`);
    const cause = unavailable(`the server stopped before the request had ended, which it did not ${late}`);
    for (const generation of generations()) generation.cutShort(cause);
  }

  // 2. No load may commit after the unloading below.
  const loadsEnded = control.operations.drained();
  await within(clock, Math.min(leftUs(), LOAD_GRACE_US), loadsEnded);
  host.abandoning.abort(shuttingDown());

  // 3. Each generation drains and is torn down, as in any unload. A load that is slow to unwind delays none.
  control.unloadEverything();
  const gone = Promise.all([
    loadsEnded,
    host.lateShadows.drained(),
    ...catalog.all().flatMap((entry) => [...entry.retiring.values()]),
  ]);
  const graceUs = Math.min(Math.max(timeoutUs, LEAST_FINALIZE_US), MOST_EXTRA_FINALIZE_US);
  if (await within(clock, Math.max(leftUs(), graceUs), gone)) return finished;

  const left = catalog.all().filter((entry) => !entry.isDormant);
  const names = new Set(left.map(({ name }) => `'${name}'`));
  log.error(`these models did not finalize ${late}, and are killed: ${[...names].join(", ")}`);
  for (const generation of generations()) generation.cutShort(shuttingDown());
  parts.killWorkers();
  await within(clock, LEAST_FINALIZE_US, gone);
  return false;
}

/** A request can open a sequence, and a sequence admits requests, so both must be seen idle at once. */
async function workEnded(accepted: Leases, generations: () => Generation[]): Promise<void> {
  for (;;) {
    const busy = [accepted, ...generations().map(({ borrowers }) => borrowers.sequences)].find(
      ({ count }) => count > 0,
    );
    if (!busy) return;
    await busy.drained();
  }
}
