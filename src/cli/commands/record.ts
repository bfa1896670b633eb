import { readFile } from "node:fs/promises";
import { createSecureContext } from "node:tls";
import { systemClock as clock, US_PER_SECOND, within } from "../../base/clock.ts";
import { Deferred } from "../../base/deferred.ts";
import { DEFAULT_LOG_OPTIONS, ServerLog } from "../../base/server-log.ts";
import { invalid, messageOf } from "../../base/status.ts";
import { RecordingProxy } from "../../proxy/proxy.ts";
import type { Upstream } from "../../proxy/upstream.ts";
import type { RecordCommand } from "./record-flags.ts";

/** Runs the proxy until a signal, and returns the exit status. A second signal ends the wait for requests. */
export async function record(command: RecordCommand): Promise<number> {
  const { options, exitTimeoutSecs } = command;
  const [first, second] = [new Deferred(), new Deferred()];
  let signals = 0;
  for (const signal of ["SIGINT", "SIGTERM"])
    process.on(signal, () => (signals++ === 0 ? first : second).resolve());

  using log = new ServerLog(DEFAULT_LOG_OPTIONS);
  for (const notice of command.notices) log.info(notice);
  const tls = await readTls(command.tlsFiles);
  const routes = command.routes.map(({ protocol, place, url }) => ({
    protocol,
    place,
    upstream: { url, tls },
  }));
  await using proxy = await RecordingProxy.open(routes, options, { clock, log });
  await first.promise;
  log.info(`finishing the requests under way, for at most ${exitTimeoutSecs} s`);
  let drained = false;
  const draining = proxy.drain().then(() => {
    drained = true;
  });
  await within(clock, exitTimeoutSecs * US_PER_SECOND, Promise.race([draining, second.promise]));
  if (!drained) log.error("some requests had not ended, and are cut off");
  return drained ? 0 : 1;
}

async function readTls(files: RecordCommand["tlsFiles"]): Promise<Upstream["tls"]> {
  try {
    const given = Object.entries(files).flatMap(([name, file]) => (file ? [[name, file] as const] : []));
    const tls = Object.fromEntries(
      await Promise.all(given.map(async ([name, file]) => [name, await readFile(file)])),
    );
    createSecureContext(tls); // Otherwise each request would fail for it.
    return tls;
  } catch (thrown) {
    throw invalid(`cannot use the upstream's certificates: ${messageOf(thrown)}. Give files in PEM.`);
  }
}
