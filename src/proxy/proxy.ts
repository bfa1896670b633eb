import { within } from "../base/clock.ts";
import { Scope } from "../base/scope.ts";
import { invalid } from "../base/status.ts";
import type { ListenOptions } from "../network/frontend.ts";
import type { RecordOptions } from "../recording/options.ts";
import { Recorder, type RecorderParts } from "../recording/recorder.ts";
import { Backlog } from "./backlog.ts";
import { openGrpcPort } from "./grpc/port.ts";
import { openHttpPort } from "./http/port.ts";
import type { ProxyPort, Upstream } from "./upstream.ts";

const OPENERS = { HTTP: openHttpPort, gRPC: openGrpcPort };
const LAST_READS_US = 10_000_000;
const LOOPBACK = /^(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1?\])$/;

export interface Route {
  readonly protocol: keyof typeof OPENERS;
  readonly place: ListenOptions;
  readonly upstream: Upstream;
}

/** Stands in front of a KServe v2 server, and records what goes by. */
export class RecordingProxy implements AsyncDisposable {
  readonly #ports: readonly ProxyPort[];
  readonly #owned: Scope;

  private constructor(ports: readonly ProxyPort[], owned: Scope) {
    this.#ports = ports;
    this.#owned = owned;
  }

  static async open(
    routes: readonly Route[],
    options: RecordOptions,
    parts: RecorderParts,
  ): Promise<RecordingProxy> {
    const { clock, log } = parts;
    await using starting = new Scope();
    routes.forEach(checkNoLoop);
    const recorder = starting.use(await Recorder.open(options, parts));
    const backlog = new Backlog(log);
    starting.defer(async () => void (await within(clock, LAST_READS_US, backlog.settled())));
    const ports: ProxyPort[] = [];
    for (const { protocol, place, upstream } of routes) {
      const port = starting.use(await OPENERS[protocol](place, upstream, { recorder, backlog, clock }));
      ports.push(port);
      log.info(`send ${protocol} to ${port.address}; it goes on to ${upstream.url.host}`);
    }
    return new RecordingProxy(ports, starting.move());
  }

  /** Takes no new request, and resolves once those under way have been answered. */
  async drain(): Promise<void> {
    await Promise.all(this.#ports.map((port) => port.drain()));
  }

  /** Closes every connection, then the recording. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.#owned[Symbol.asyncDispose]();
  }
}

function checkNoLoop({ protocol, place, upstream: { url } }: Route): void {
  const isOwnHost =
    url.hostname === place.address || (LOOPBACK.test(url.hostname) && LOOPBACK.test(place.address));
  if (!isOwnHost || url.port !== String(place.port)) return;
  throw invalid(`the upstream ${url.host} is the proxy's own port. Change --${protocol.toLowerCase()}-port.`);
}
