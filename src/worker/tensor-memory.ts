/**
 * How the shared file is used. python/despina_worker/shared_memory.py is the twin of this file.
 *
 *     0        the progress page: see progress.ts
 *     64 KiB   slots that the server fills
 *     halfway  slots that the worker fills
 *
 * A slot's size is a power of two. Its first word is set by the side that fills it, and cleared by the
 * other side once nothing refers to the tensor; so a slot comes back without a message.
 */
import type { Payload } from "../tensor/payload.ts";
import type { SharedFile, Window } from "./shared-file.ts";

/** Below this, a copy through the socket is cheaper than a slot. */
export const SHARED_FROM_BYTES = 32 * 1024;
/** A multiple of every page size in use. */
export const SMALLEST_SLOT_BYTES = 64 * 1024;
const SLOT_HEADER_BYTES = 64;

interface Area {
  readonly start: number;
  readonly end: number;
}

interface Slot {
  readonly offset: number;
  readonly window: Window;
  /** Idle: not used since the last trim. Empty: holds no memory. */
  state: "used" | "idle" | "empty";
}

/** The other side's slots that one frame refers to. Disposing gives them back. */
export interface Borrowed extends Disposable {
  read(offset: number, length: number): Buffer;
}

export interface MemoryOwner {
  /** Keeps the file open. */
  lease(): Disposable;
  /** A slot now holds memory, so `trim` has work to do. */
  used(): void;
}

function slotBytes(length: number): number {
  return Math.max(SMALLEST_SLOT_BYTES, 2 ** (32 - Math.clz32(length + SLOT_HEADER_BYTES - 1)));
}

/** One side's view of the slots. */
export class TensorMemory {
  readonly #file: SharedFile;
  readonly #owner: MemoryOwner;
  readonly #ours: Area;
  readonly #theirs: Area;
  readonly #slotsBySize = new Map<number, Slot[]>();
  readonly #theirWindows = new Map<number, { readonly size: number; readonly window: Window }>();
  #nextOffset: number;

  constructor(file: SharedFile, side: "server" | "worker", owner: MemoryOwner) {
    this.#file = file;
    this.#owner = owner;
    const servers = { start: SMALLEST_SLOT_BYTES, end: file.bytes / 2 };
    const workers = { start: file.bytes / 2, end: file.bytes };
    [this.#ours, this.#theirs] = side === "server" ? [servers, workers] : [workers, servers];
    this.#nextOffset = this.#ours.start;
  }

  /** Copies the data to a slot and returns its offset, or 0 if the data is to go through the socket. */
  place(data: Payload): number {
    if (data.length < SHARED_FROM_BYTES) return 0;
    const slot = this.#freeSlot(slotBytes(data.length));
    if (!slot) return 0;
    slot.window.write(SLOT_HEADER_BYTES, data);
    slot.window.setWord(0, 1);
    slot.state = "used";
    this.#owner.used();
    return slot.offset;
  }

  borrow(): Borrowed {
    const lease = this.#owner.lease();
    const windows: Window[] = [];
    this.#owner.used();
    return {
      read: (offset, length) => {
        const window = this.#theirWindow(offset, slotBytes(length));
        windows.push(window);
        return window.read(SLOT_HEADER_BYTES, length);
      },
      [Symbol.dispose]: () => {
        for (const window of windows.splice(0)) window.setWord(0, 0);
        lease[Symbol.dispose]();
      },
    };
  }

  /** Gives back the memory of slots that have been free since the last trim. True if some still hold any. */
  trim(): boolean {
    let holding = false;
    for (const [size, slots] of this.#slotsBySize) {
      for (const slot of slots) {
        if (slot.state === "empty") continue;
        if (slot.state === "idle" && slot.window.getWord(0) === 0) {
          this.#file.discard(slot.offset, size);
          slot.state = "empty";
        } else {
          slot.state = "idle";
          holding = true;
        }
      }
    }
    if (!holding) {
      this.#slotsBySize.clear();
      this.#nextOffset = this.#ours.start;
    }
    return holding;
  }

  /** Once the other side holds no memory, its slots may be laid out anew. */
  forgetTheirSlots(): void {
    this.#theirWindows.clear();
  }

  #freeSlot(size: number): Slot | undefined {
    const slots = this.#slotsBySize.get(size) ?? [];
    const free = slots.find((slot) => slot.state === "empty" || slot.window.getWord(0) === 0);
    if (free || this.#nextOffset + size > this.#ours.end) return free;
    const offset = this.#nextOffset;
    const slot: Slot = { offset, window: this.#file.window(offset, size), state: "empty" };
    this.#nextOffset += size;
    slots.push(slot);
    this.#slotsBySize.set(size, slots);
    return slot;
  }

  #theirWindow(offset: number, size: number): Window {
    const known = this.#theirWindows.get(offset);
    if (known?.size === size) return known.window;
    if (offset < this.#theirs.start || offset + size > this.#theirs.end || offset % SMALLEST_SLOT_BYTES) {
      throw new Error(`a frame refers to a slot at ${offset}, where there is none`);
    }
    const window = this.#file.window(offset, size);
    this.#theirWindows.set(offset, { size, window });
    return window;
  }
}
