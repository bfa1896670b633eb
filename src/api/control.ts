import type { Inference } from "./inference.ts";

/** A server, wherever it runs. `await using` calls `close`. */
export interface Client extends Inference, AsyncDisposable {
  /** Loads a model of the repository, or reloads it, and resolves when it is ready. */
  load(model: string): Promise<void>;
  /** Requests that the model has accepted still finish. */
  unload(model: string): Promise<void>;
  /** Of the model, or without a name of the whole server. */
  isReady(model?: string): Promise<boolean>;
  close(): Promise<void>;
}

export interface ClientOptions {
  /** An inference key, or an admin key, which `load` and `unload` need. */
  readonly apiKey?: string;
  /** Sent with every call. */
  readonly headers?: Readonly<Record<string, string>>;
  /** Turns TLS on. Each is PEM; `{}` trusts the usual authorities. */
  readonly tls?: {
    readonly ca?: string | Uint8Array;
    readonly cert?: string | Uint8Array;
    readonly key?: string | Uint8Array;
  };
}

/** A server inside this program. Closing it finishes accepted requests, and ends every worker. */
export interface Server extends Client {
  /** `host:port` of each port that was asked for. */
  readonly addresses: Readonly<Partial<Record<"http" | "grpc" | "metrics", string>>>;
}

export interface ServerOptions {
  /** The folder that holds the models. */
  readonly repository: string | URL;
  /** The models to load at the start. By default, all. */
  readonly models?: readonly string[];
  /** None is opened by default. 0 is any free port. */
  readonly ports?: Readonly<Partial<Record<"http" | "grpc" | "metrics", number>>>;
  /** Where the ports listen. By default 127.0.0.1. */
  readonly host?: string;
  /** Any of the command's flags, such as `--log-info=true`. */
  readonly flags?: readonly string[];
}
