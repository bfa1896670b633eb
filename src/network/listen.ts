import { once } from "node:events";
import type { AddressInfo, Server } from "node:net";
import { messageOf, unavailable } from "../base/status.ts";
import type { ListenOptions } from "./frontend.ts";

/** The kernel cuts this down to its own limit. Node's default, 511, drops bursts of connections. */
const BACKLOG = 4096;

/** Binds a server and returns its `host:port`. `protocol` is the word in its flags. */
export async function listen(
  server: Server,
  protocol: "http" | "grpc" | "metrics",
  { address, port, reusePort, portFlag = `${protocol}-port` }: ListenOptions,
): Promise<string> {
  const host = address.replace(/^\[(.*)\]$/, "$1");
  try {
    const place =
      reusePort && !canReusePort()
        ? { fd: await (await import("./shared-port.ts")).bindSharedPort(host, port) }
        : { host, port, reusePort };
    // Beside a descriptor, Node takes the backlog only as an argument.
    await once(server.listen(place, BACKLOG), "listening");
  } catch (error) {
    throw unavailable(
      `cannot listen for ${protocol} on ${address}:${port}: ${messageOf(error)}. ` +
        `Choose another place with --${portFlag} or --${protocol}-address.`,
    );
  }
  const bound = server.address() as AddressInfo;
  return `${bound.family === "IPv6" ? `[${bound.address}]` : bound.address}:${bound.port}`;
}

/** Older versions ignore the option without a word. */
function canReusePort(): boolean {
  const [major = 0, minor = 0] = process.versions.node.split(".").map(Number);
  return major > 23 || (major === 23 && minor >= 1) || (major === 22 && minor >= 12);
}
