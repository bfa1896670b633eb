import type { KeyUse } from "../../access/key-use.ts";
import { runSteps, type Steps } from "../../base/steps.ts";
import type { Client } from "../../flow/client.ts";
import { ClientCall, type Origin } from "../../flow/client-call.ts";
import type { Stream } from "../../http2/stream.ts";
import type { Payload } from "../../tensor/payload.ts";
import { RpcError, tooLarge } from "../status.ts";
import { PREFIX_BYTES } from "../wire/writer.ts";
import { inflate } from "./compression.ts";
import { Deframer } from "./deframer.ts";

export interface InboxListener {
  /** Later messages wait for the steps, if it returns any. It must not throw. */
  message(bytes: Payload, call: ClientCall): Steps<void> | undefined;
  /** No more messages will come: the client has sent its last, or else this is why. Not called after `close`. */
  inputEnded(failure: Error | undefined): void;
}

export interface InboxOwner extends Origin {
  readonly client: Client;
  /** Throws if no more messages may come. */
  keyForMessage?(): KeyUse | undefined;
}

/** Charges what one message is inflated or decoded to, which the limit on a message bounds too. */
export function growthOf(call: ClientCall, maxMessageBytes: number): (bytes: number) => void {
  let total = 0;
  return (bytes) => {
    if (call.closed) throw new RpcError("CANCELLED", "the call is over");
    total += bytes;
    if (total > maxMessageBytes) throw tooLarge("the unpacked message", maxMessageBytes);
    call.growTo(total);
  };
}

/** The messages of one stream: each gets a call, is inflated, and is handed over in order. */
export class Inbox {
  readonly #stream: Stream;
  readonly #owner: InboxOwner;
  readonly #maxMessageBytes: number;
  readonly #listener: InboxListener;
  readonly #deframer: Deframer;
  /** It owns the bytes that the deframer holds. */
  #incoming: ClientCall | undefined;
  #chunks = 0;
  #paused = false;
  /** A message is being inflated or handed over; later ones wait. */
  #busy = false;
  #ended = false;
  #failure: Error | undefined;
  #closed = false;

  constructor(stream: Stream, owner: InboxOwner, maxMessageBytes: number, listener: InboxListener) {
    this.#stream = stream;
    this.#owner = owner;
    this.#maxMessageBytes = maxMessageBytes;
    this.#listener = listener;
    this.#deframer = new Deframer(maxMessageBytes);
  }

  /** While it is the client's turn to finish a message: a number that grows as it sends. */
  get progress(): number | undefined {
    return this.#paused || this.#busy || this.#deframer.isEmpty ? undefined : this.#chunks;
  }

  /** While paused, flow control holds the client back. */
  setPaused(paused: boolean): void {
    if (paused === this.#paused) return;
    this.#paused = paused;
    this.#pump();
  }

  /** Takes no more bytes. The whole messages already taken are handed over first. */
  end(failure: Error | undefined): void {
    if (this.#ended) return;
    this.#ended = true;
    this.#failure = failure;
    this.#pump();
  }

  /** Drops what it holds and whatever else arrives. */
  close(): void {
    if (this.#closed) return;
    this.#closed = this.#ended = true;
    this.#deframer.clear();
    this.#incoming?.close();
    this.#owner.client.setReading(true);
    this.#stream.setPaused(false);
  }

  /** Ends the input for this reason, at once. */
  abort(failure: Error): void {
    if (this.#closed) return;
    this.close();
    this.#listener.inputEnded(failure);
  }

  receive(chunk: Buffer): void {
    if (this.#ended) return;
    this.#incoming ??= new ClientCall(this.#owner.client, this.#owner);
    try {
      this.#incoming.receive(chunk.length, this.#deframer.declaredBytes(chunk));
    } catch (full) {
      this.end(full as Error);
      return;
    }
    this.#chunks += 1;
    this.#deframer.push(chunk);
    this.#pump();
  }

  #pump(): void {
    try {
      while (!this.#closed && !this.#paused && !this.#busy && this.#handOverNext());
    } catch (failure) {
      this.abort(failure as Error);
    }
    if (this.#closed) return;
    this.#owner.client.setReading(!this.#paused && !this.#busy);
    if (this.#paused || this.#busy) this.#stream.setPaused(true);
    else if (this.#ended) this.#finish();
    else this.#stream.setPaused(false);
  }

  #handOverNext(): boolean {
    const message = this.#deframer.next();
    if (!message) return false;
    const call = this.#incoming as ClientCall;
    const key = this.#owner.keyForMessage?.();
    if (key) call.identify(key);
    this.#incoming = call.arrived(PREFIX_BYTES + message.bytes.length);
    this.#busy = true;
    if (!message.compressed) {
      this.#handOver(message.bytes, call);
      return true;
    }
    inflate(message.bytes, this.#owner.headers["grpc-encoding"], growthOf(call, this.#maxMessageBytes)).then(
      (bytes) => {
        if (!call.closed) this.#handOver(bytes, call);
        this.#pump();
      },
      (failure) => {
        call.close();
        this.abort(failure);
      },
    );
    return true;
  }

  #handOver(bytes: Payload, call: ClientCall): void {
    const steps = this.#listener.message(bytes, call);
    this.#busy = steps !== undefined && !steps.next().done;
    if (!steps || !this.#busy) return;
    const fail = (fault: unknown): void => this.#owner.fail(fault);
    setImmediate(runSteps, this.#thenPump(steps), () => !call.closed, fail);
  }

  *#thenPump(steps: Steps<void>): Steps<void> {
    yield* steps;
    this.#busy = false;
    this.#pump();
  }

  #finish(): void {
    const failure = this.#failure ?? (this.#deframer.isEmpty ? undefined : cutShort());
    this.close();
    this.#listener.inputEnded(failure);
  }
}

function cutShort(): RpcError {
  return new RpcError("INTERNAL", "the request ended in the middle of a message.");
}
