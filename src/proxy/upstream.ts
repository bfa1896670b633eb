import { isIP } from "node:net";
import type { ConnectionOptions } from "node:tls";

/** After so much silence, TCP asks whether the other side is still there. Else a dead peer would be kept for ever. */
export const PROBE_AFTER_MS = 60_000;

/** The server behind one of the proxy's ports. */
export interface Upstream {
  /** Its scheme is http or https, for gRPC too. */
  readonly url: URL;
  /** In PEM. */
  readonly tls: Pick<ConnectionOptions, "ca" | "cert" | "key">;
}

export function isSecure({ url }: Upstream): boolean {
  return url.protocol === "https:";
}

/** The certificate is checked against the upstream's name, whatever name a client gave. */
export function tlsOptions({ url, tls }: Upstream): ConnectionOptions {
  return { ...tls, servername: isIP(url.hostname.replace(/^\[|\]$/g, "")) ? "" : url.hostname };
}

/** One of the proxy's ports. Disposing it closes every connection at once. */
export interface ProxyPort extends Disposable {
  readonly address: string;
  /** Stops listening, and resolves once what is under way has been answered. */
  drain(): Promise<void>;
}
