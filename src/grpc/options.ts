import type { ListenOptions, TlsOptions } from "../network/frontend.ts";

export interface GrpcOptions extends ListenOptions {
  /** Of one message from a client, both as sent and as inflated. */
  readonly maxMessageBytes: number;
  /** Request headers whose names match are passed on to the model. */
  readonly forwardPattern: RegExp | undefined;
  /** Applies to inference responses, for clients that accept it. */
  readonly responseCompression: "none" | "low" | "medium" | "high";
  readonly tls: TlsOptions | undefined;
  readonly keepalive: KeepaliveOptions;
}

export interface KeepaliveOptions {
  /** How long the server waits between its own pings. */
  readonly timeMs: number;
  /** A connection whose ping goes unanswered for this long is closed. */
  readonly timeoutMs: number;
  /** Whether either side may ping while no call is open. */
  readonly permitWithoutCalls: boolean;
  /** How many pings the server sends before it waits for something to send; 0 is no limit. */
  readonly maxPingsWithoutData: number;
  /** A client's ping that follows the last one sooner, with nothing sent in between, is a strike. */
  readonly minPingIntervalMs: number;
  /** More strikes than this close the connection; 0 is no limit. */
  readonly maxPingStrikes: number;
  /** An older connection is told to go away; 0 is never. */
  readonly maxConnectionAgeMs: number;
  /** How long its calls may then go on; 0 is until they end. */
  readonly maxConnectionAgeGraceMs: number;
}

export const DEFAULT_KEEPALIVE_OPTIONS: KeepaliveOptions = {
  timeMs: 7_200_000,
  timeoutMs: 20_000,
  permitWithoutCalls: false,
  maxPingsWithoutData: 2,
  minPingIntervalMs: 300_000,
  maxPingStrikes: 2,
  maxConnectionAgeMs: 0,
  maxConnectionAgeGraceMs: 0,
};
