import type { ServerHttp2Stream } from "node:http2";
import type { ByteBudget } from "../../base/budget.ts";
import type { Clock } from "../../base/clock.ts";
import type { Payload } from "../../tensor/payload.ts";
import { RpcError, tooLarge } from "../status.ts";
import type { Allowance } from "../wire/typed-contents.ts";
import { PREFIX_BYTES } from "../wire/writer.ts";
import { inflate } from "./compression.ts";
import { Deframer } from "./deframer.ts";

export interface InboxLimits {
  readonly budget: ByteBudget;
  readonly clock: Clock;
  readonly maxMessageBytes: number;
}

/** A message's share of the budget. Disposing it twice is harmless. */
export class Charge implements Allowance, Disposable {
  readonly #limits: InboxLimits;
  #heldBytes: number;
  #grownBytes = 0;

  /** Becomes the owner of bytes that have already been taken. */
  constructor(limits: InboxLimits, takenBytes: number) {
    this.#limits = limits;
    this.#heldBytes = takenBytes;
  }

  /** For what the message grows into when it is inflated or decoded. */
  reserve(bytes: number): void {
    const { budget, maxMessageBytes } = this.#limits;
    if (this.#grownBytes + bytes > maxMessageBytes) throw tooLarge("the unpacked message", maxMessageBytes);
    budget.take(bytes);
    this.#grownBytes += bytes;
    this.#heldBytes += bytes;
  }

  [Symbol.dispose](): void {
    this.#limits.budget.giveBack(this.#heldBytes);
    this.#heldBytes = 0;
  }
}

export interface InboxListener {
  /** The listener owns the charge. It must not throw. */
  message(bytes: Payload, charge: Charge, arrivedUs: number): void;
  /** No more messages will come: the client has sent its last, or else this is why. Not called after `close`. */
  inputEnded(failure: Error | undefined): void;
}

/** The messages of one call: charged to the budget, inflated, and handed over in order. */
export class Inbox {
  readonly #stream: ServerHttp2Stream;
  readonly #encoding: unknown;
  readonly #limits: InboxLimits;
  readonly #listener: InboxListener;
  readonly #deframer: Deframer;
  /** Taken from the budget, and not yet part of a charge. */
  #heldBytes = 0;
  #arrivedUs = 0;
  #chunks = 0;
  #paused = false;
  /** A message is being inflated or handed over; later ones wait. */
  #busy = false;
  #ended = false;
  #failure: Error | undefined;
  #closed = false;

  constructor(stream: ServerHttp2Stream, encoding: unknown, limits: InboxLimits, listener: InboxListener) {
    this.#stream = stream;
    this.#encoding = encoding;
    this.#limits = limits;
    this.#listener = listener;
    this.#deframer = new Deframer(limits.maxMessageBytes);
    stream.on("data", (chunk: Buffer) => this.#receive(chunk));
    stream.on("end", () => this.end(undefined));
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
    this.#limits.budget.giveBack(this.#heldBytes);
    this.#heldBytes = 0;
    if (this.#stream.isPaused()) this.#stream.resume(); // A paused stream never closes.
  }

  #receive(chunk: Buffer): void {
    if (this.#ended) return;
    try {
      this.#limits.budget.take(chunk.length);
    } catch (full) {
      this.end(full as Error);
      return;
    }
    if (this.#deframer.isEmpty) this.#arrivedUs = this.#limits.clock.nowUs();
    this.#heldBytes += chunk.length;
    this.#chunks += 1;
    this.#deframer.push(chunk);
    this.#pump();
  }

  #pump(): void {
    try {
      while (!this.#closed && !this.#paused && !this.#busy && this.#handOverNext());
    } catch (failure) {
      this.#finish(failure as Error);
    }
    if (this.#closed) return;
    if (this.#paused || this.#busy) this.#stream.pause();
    else if (this.#ended) this.#finish(this.#failure ?? (this.#deframer.isEmpty ? undefined : cutShort()));
    else if (this.#stream.isPaused()) this.#stream.resume();
  }

  #handOverNext(): boolean {
    const message = this.#deframer.next();
    if (!message) return false;
    const wireBytes = PREFIX_BYTES + message.bytes.length;
    const charge = new Charge(this.#limits, wireBytes);
    this.#heldBytes -= wireBytes;
    this.#busy = true;
    if (message.compressed) {
      void this.#handOverInflated(message.bytes, charge);
    } else {
      this.#listener.message(message.bytes, charge, this.#arrivedUs);
      this.#busy = false;
    }
    return true;
  }

  async #handOverInflated(packed: Payload, charge: Charge): Promise<void> {
    try {
      const bytes = await inflate(packed, this.#encoding, (grownBytes) => {
        if (this.#closed) throw new RpcError("CANCELLED", "the call is over");
        charge.reserve(grownBytes);
      });
      if (this.#closed) charge[Symbol.dispose]();
      else this.#listener.message(bytes, charge, this.#arrivedUs);
    } catch (failure) {
      charge[Symbol.dispose]();
      this.#finish(failure as Error);
    }
    this.#busy = false;
    this.#pump();
  }

  #finish(failure: Error | undefined): void {
    if (this.#closed) return;
    this.close();
    this.#listener.inputEnded(failure);
  }
}

function cutShort(): RpcError {
  return new RpcError("INTERNAL", "the request ended in the middle of a message.");
}
