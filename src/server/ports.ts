import { Access } from "../access/access.ts";
import { KEY_FLAGS, type KeyRing } from "../access/keys.ts";
import { isLoopback } from "../access/sites.ts";
import { KEY_VARIABLES } from "../base/key-variables.ts";
import { startGrpc } from "../grpc/frontend.ts";
import { startHttp } from "../http/frontend.ts";
import { startMetrics } from "../http/metrics-frontend.ts";
import type { Frontend, ListenOptions, TlsOptions } from "../network/frontend.ts";
import type { FrontendParts } from "../service/api.ts";
import type { ConsoleSource } from "../service/console/source.ts";
import { type Restricted, type ServerOptions, takesLoadRequests } from "./options.ts";

export interface PortsParts extends Omit<FrontendParts, "access"> {
  readonly keys: KeyRing;
  /** Undefined if there is no console. */
  readonly consoleSource: ConsoleSource | undefined;
  renderMetrics(): Promise<string>;
}

interface Port {
  readonly protocol: string;
  /** With other servers, among which the kernel deals out the connections. */
  readonly shared: boolean;
  /** Only once the first models have loaded. */
  readonly opensLate: boolean;
  start(): Promise<Frontend>;
  frontend?: Frontend;
}

type EndpointOptions = ListenOptions & Restricted & { readonly tls?: TlsOptions | undefined };

/** The ports of a server. A shared one listens only while the server can serve, since its clients cannot choose. */
export class Ports implements AsyncDisposable {
  readonly #options: ServerOptions;
  readonly #parts: PortsParts;
  readonly #ports: Port[] = [];

  constructor(options: ServerOptions, parts: PortsParts) {
    const { http, grpc, sageMaker, vertexAi, metricsListener } = options;
    this.#options = options;
    this.#parts = parts;
    if (http) this.#add("HTTP", http, (given, endpoint) => startHttp(given, endpoint, parts.consoleSource));
    if (grpc) this.#add("gRPC", grpc, startGrpc);
    if (sageMaker) {
      this.#add("SageMaker", sageMaker, async (given, endpoint) =>
        (await import("../http/sagemaker/frontend.ts")).startSageMaker(given, endpoint),
      );
    }
    if (vertexAi) {
      const renderMetrics = metricsListener && parts.renderMetrics;
      this.#add("Vertex AI", vertexAi, async (given, endpoint) =>
        (await import("../http/vertex-ai/frontend.ts")).startVertexAi(given, endpoint, renderMetrics),
      );
    }
    if (metricsListener) {
      const start = (): Promise<Frontend> => startMetrics(parts.renderMetrics, metricsListener, parts.log);
      this.#ports.push({ protocol: "Metrics", shared: false, opensLate: false, start });
    }
  }

  /** `host:port` as bound, by the name of the protocol. */
  get addresses(): ReadonlyMap<string, string> {
    return new Map(
      this.#ports.flatMap(({ protocol, frontend }) => (frontend ? [[protocol, frontend.address]] : [])),
    );
  }

  async open(when: "before load" | "after load"): Promise<void> {
    for (const port of this.#ports) {
      if (port.opensLate === (when === "after load")) port.frontend = await port.start();
    }
    if (when === "after load") for (const { frontend } of this.#ports) frontend?.checkModels?.();
  }

  leaveShared(): void {
    for (const { shared, frontend } of this.#ports) if (shared) frontend?.stopListening();
  }

  dismiss(): void {
    for (const { frontend } of this.#ports) frontend?.dismiss();
  }

  async drain(): Promise<void> {
    await Promise.all(this.#ports.map(({ frontend }) => frontend?.drain()));
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await Promise.all(this.#ports.map(({ frontend }) => frontend?.[Symbol.asyncDispose]()));
  }

  #add<Options extends EndpointOptions>(
    protocol: string,
    endpoint: Options,
    startFrontend: (parts: FrontendParts, options: Options) => Promise<Frontend>,
  ): void {
    const access = new Access(endpoint.restrictions, this.#parts.keys, this.#options.allowedHosts);
    const start = async (): Promise<Frontend> => {
      const frontend = await startFrontend({ ...this.#parts, access }, endpoint);
      // No client can send a model through the port of a cloud.
      if (protocol === "HTTP" || protocol === "gRPC") this.#warnIfOpen(protocol, endpoint, frontend.address);
      return frontend;
    };
    const shared = endpoint.reusePort;
    this.#ports.push({ protocol, shared, opensLate: shared || this.#options.listenAfterLoad, start });
  }

  #warnIfOpen(protocol: string, { restrictions, tls }: EndpointOptions, address: string): void {
    const { keys, log } = this.#parts;
    const guarded = !keys.isEmpty || restrictions.has("model-repository") || tls?.mutual;
    if (!takesLoadRequests(this.#options) || guarded || isLoopback(address)) return;
    log.warn(
      `model control is open to the network: whoever reaches ${protocol} at ${address} can load a model, and so ` +
        `run code here. Set --${KEY_FLAGS.admin} or ${KEY_VARIABLES.admin}, or use --${protocol.toLowerCase()}-address=127.0.0.1.`,
    );
  }
}
