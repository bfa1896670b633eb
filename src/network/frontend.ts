export interface ListenOptions {
  readonly address: string;
  /** 0 lets the system choose. */
  readonly port: number;
  readonly reusePort: boolean;
  /** The flag that sets the port, if it is not the protocol's own. */
  readonly portFlag?: string;
}

export interface TlsOptions {
  readonly certFile: string;
  readonly keyFile: string;
  /** The authority that signs clients' certificates. */
  readonly rootCertFile: string | undefined;
  /** Whether a client must show a certificate. */
  readonly mutual: boolean;
}

/** A listening protocol. Disposing it closes the port and every connection at once. */
export interface Frontend extends AsyncDisposable {
  /** `host:port`, as bound. */
  readonly address: string;
  /** Called once the first models have loaded. Throws if it cannot serve with them. */
  checkModels?(): void;
  /** Takes no new connection, and goes on serving those that it has. */
  stopListening(): void;
  /** Asks clients to leave the connections that they keep open, without failing a request. */
  dismiss(): void;
  /**
   * Stops listening and resolves when each request that had wholly arrived has been answered, and the
   * answer has left. Idle connections, half-sent requests and streams with nothing under way are closed.
   * The caller bounds the wait by disposing.
   */
  drain(): Promise<void>;
}
