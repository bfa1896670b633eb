import { isIP } from "node:net";
import { quote } from "../base/status.ts";

/** The end of an HTTP connection that is ours. */
export interface Arrival {
  /** As the port was told to listen. */
  readonly listenAddress: string;
  readonly localAddress: string | undefined;
}

const EVERY_ADDRESS = /^\[?[0.:]+\]?$/;

/** Takes an address, with or without a port. */
export function isLoopback(address: string): boolean {
  return /^(?:\[?::ffff:)?127\.|^::1$|^\[::1\]/.test(address);
}

/** Tells the server's own web pages from those of other sites. */
export class Sites {
  /** `name` or `name:port`, in lower case. */
  readonly #allowedHosts: readonly string[];

  constructor(allowedHosts: readonly string[]) {
    this.#allowedHosts = allowedHosts;
  }

  /** Why a request may come from another site's page, if it may. */
  suspicion(origin: string | undefined, host: string | undefined, arrival?: Arrival): string | undefined {
    if (origin !== undefined && !this.#isOwnOrigin(origin, host)) {
      return (
        `a web page at ${quote(origin)} may not administer this server. ` +
        "If that is the server's own address behind a proxy, name it in --allowed-host."
      );
    }
    // A site can point its own name at loopback, and its pages then have the server's origin.
    if (host === undefined || !isLoopback(arrival?.localAddress ?? "")) return undefined;
    // A port on every address has names that we cannot know, so there only browsers are held to the list.
    if (origin === undefined && EVERY_ADDRESS.test(arrival?.listenAddress ?? "")) return undefined;
    if (this.#isOwnName(nameOf(host), arrival?.listenAddress)) return undefined;
    return `this server is not administered under the name ${quote(host)}. If it is yours, add --allowed-host.`;
  }

  #isOwnOrigin(origin: string, host: string | undefined): boolean {
    const [, scheme, place] = /^(https?):\/\/(.+)$/.exec(origin.toLowerCase()) ?? [];
    const spellings = [place, `${place}:${scheme === "https" ? 443 : 80}`];
    const own = [host?.toLowerCase(), ...this.#allowedHosts];
    return place !== undefined && spellings.some((spelling) => own.includes(spelling));
  }

  /** Nobody else can make a browser take a number, or localhost, to mean this machine. */
  #isOwnName(name: string, listenAddress: string | undefined): boolean {
    if (isIP(name) !== 0 || /^(?:.+\.)?localhost$|^$/.test(name)) return true;
    return name === listenAddress?.toLowerCase() || this.#allowedHosts.some((host) => nameOf(host) === name);
  }
}

function nameOf(host: string): string {
  return host
    .toLowerCase()
    .replace(/\.?(?::\d*)?$/, "")
    .replace(/^\[(.*)\]$/, "$1");
}
