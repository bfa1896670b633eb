import { writeSync } from "node:fs";
import { type OnReadOpts, Socket, type SocketConstructorOpts } from "node:net";
import { loadLibc } from "../../base/libc.ts";
import { once } from "../../base/scope.ts";
import { EMPTY } from "../../tensor/payload.ts";
import { Descriptor, padded, type ReceivedFrame } from "../frame.ts";
import { FrameReader } from "../frame-reader.ts";
import { FrameWriter } from "../frame-writer.ts";
import { Progress } from "../progress.ts";
import { SharedFile } from "../shared-file.ts";
import { type MemoryOwner, TensorMemory } from "../tensor-memory.ts";

export interface ChannelListener {
  /** In turn with executions. */
  work(frame: ReceivedFrame): void;
  control(frame: ReceivedFrame): void;
  /** All the frames of one read have been passed on. */
  proceed(): void;
}

/** The file lives as long as the process, and the server decides when to trim. */
const FOREVER = once(() => {});
const OWNER: MemoryOwner = { lease: () => FOREVER, used: () => {} };

const SLAB_BYTES = 64 * 1024;
const LEAST_READ_BYTES = 16 * 1024;

/** The worker's end of the sockets and the memory that it inherited. The process ends when they close. */
export class Channel {
  readonly writer: FrameWriter;
  readonly progress: Progress;
  readonly #memory: TensorMemory;
  readonly #reply = new Socket({ fd: Descriptor.REPLY, readable: false });
  readonly #listener: ChannelListener;

  constructor(listener: ChannelListener) {
    // A signal that is sent to every process of a service is for the server, which finishes its work first.
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
    const file = new SharedFile(Descriptor.MEMORY, loadLibc());
    this.#listener = listener;
    this.#memory = new TensorMemory(file, "worker", OWNER);
    this.progress = Progress.in(file);
    this.writer = new FrameWriter({ writable: true, write: (bytes) => this.#write(bytes) }, this.#memory);
    this.#reply.on("error", () => process.exit(1));
    this.#listen(Descriptor.WORK, (frame) => listener.work(frame));
    this.#listen(Descriptor.CONTROL, (frame) => listener.control(frame));
  }

  /** False if some is still to be written: a model that blocked the thread now would hold it back. */
  flush(): boolean {
    this.writer.flush();
    return this.#reply.writableLength === 0;
  }

  drained(): Promise<unknown> {
    this.writer.flush();
    return new Promise((resolve) => this.#reply.write(EMPTY, resolve));
  }

  /** True if some of this side's slots still hold memory. */
  trim(): boolean {
    this.#memory.forgetTheirSlots();
    return this.#memory.trim();
  }

  /** Past the stream while it is empty: at a low rate, its cold code costs as much as a small model. */
  #write(bytes: Buffer): void {
    let written = 0;
    try {
      if (this.#reply.writableLength === 0) written = writeSync(Descriptor.REPLY, bytes);
    } catch {
      // The socket is full or broken, and the stream deals with both.
    }
    if (written < bytes.length) this.#reply.write(bytes.subarray(written));
  }

  /** Reads past the stream too. Frames are views of the slab, so no part of it is used twice. */
  #listen(fd: number, receive: (frame: ReceivedFrame) => void): void {
    const reader = new FrameReader(this.#memory, receive);
    let free: Buffer = EMPTY;
    const onread: OnReadOpts = {
      buffer: () => {
        if (free.length < LEAST_READ_BYTES) free = Buffer.alloc(SLAB_BYTES);
        return free;
      },
      callback: (length) => {
        const chunk = free.subarray(0, length);
        free = free.subarray(padded(length));
        reader.push(chunk);
        this.#listener.proceed();
        return true;
      },
    };
    const socket = new Socket({ fd, onread } as SocketConstructorOpts).resume();
    for (const event of ["end", "error"]) socket.on(event, () => process.exit(1));
  }
}
