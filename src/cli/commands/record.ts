import { systemClock as clock, US_PER_SECOND, within } from "../../base/clock.ts";
import { Deferred } from "../../base/deferred.ts";
import { DEFAULT_LOG_OPTIONS, ServerLog } from "../../base/server-log.ts";
import { RecordingProxy } from "../../proxy/proxy.ts";
import { readClientTls } from "../../remote/credentials.ts";
import { type RecordCommand, UPSTREAM_TLS_FLAGS } from "./record-flags.ts";

/** Runs the proxy until a signal, and returns the exit status. A second signal ends the wait for requests. */
export async function record(command: RecordCommand): Promise<number> {
  const { options, exitTimeoutSecs } = command;
  const [first, second] = [new Deferred(), new Deferred()];
  let signals = 0;
  for (const signal of ["SIGINT", "SIGTERM"])
    process.on(signal, () => (signals++ === 0 ? first : second).resolve());

  using log = new ServerLog(DEFAULT_LOG_OPTIONS);
  for (const notice of command.notices) log.info(notice);
  const tls = await readClientTls(command.tlsFiles, UPSTREAM_TLS_FLAGS);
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
