import { type ClientRequest, Agent as HttpAgent } from "node:http";
import { Agent as HttpsAgent } from "node:https";
import type { Socket } from "node:net";

export const CONNECT_TIMEOUT_MS = 5000;
export const SILENCE_TIMEOUT_MS = 15_000;
export const NO_ANSWER = "the store did not answer in time";

/** What Node.js documents, and its types for version 20 lack. */
interface AgentHooks {
  createConnection(...args: unknown[]): Socket;
  reuseSocket(socket: Socket, request: ClientRequest): void;
}

/** The connections to one store. They limit their own waits, which not every SDK can. */
export class Sockets implements Disposable {
  readonly http: HttpAgent;
  readonly https: HttpsAgent;

  constructor(connectMs = CONNECT_TIMEOUT_MS, silenceMs = SILENCE_TIMEOUT_MS) {
    this.http = new HttpAgent({ keepAlive: true, timeout: silenceMs });
    this.https = new HttpsAgent({ keepAlive: true, timeout: silenceMs });
    for (const agent of [this.http, this.https])
      limitWaits(agent as unknown as AgentHooks, connectMs, silenceMs);
  }

  agentFor(url: string | URL): HttpAgent {
    return new URL(url).protocol === "http:" ? this.http : this.https;
  }

  [Symbol.dispose](): void {
    this.http.destroy();
    this.https.destroy();
  }
}

function limitWaits(agent: AgentHooks, connectMs: number, silenceMs: number): void {
  const { createConnection, reuseSocket } = agent;
  agent.createConnection = (...args) => {
    const socket = createConnection.apply(agent, args);
    const giveUp = (): void =>
      void socket.destroy(Object.assign(new Error(NO_ANSWER), { code: "ETIMEDOUT" }));
    const connecting = setTimeout(giveUp, connectMs);
    for (const event of ["connect", "close"]) socket.once(event, () => clearTimeout(connecting));
    // Google's SDK lifts the limit when an answer begins, and a body that stalls would then never end.
    const setLimit = socket.setTimeout.bind(socket);
    // Only a limit of 0 removes the listener that comes with it.
    socket.setTimeout = (ms, listener) => {
      setLimit(ms, listener);
      return ms ? socket : setLimit(silenceMs);
    };
    return socket.on("timeout", giveUp);
  };
  agent.reuseSocket = (socket, request) => {
    reuseSocket.call(agent, socket, request);
    socket.setTimeout(silenceMs); // While it was idle, it had the limit of the store's Keep-Alive header.
  };
}
