import { Socket } from "node:net";
import { loadLibc } from "../../base/libc.ts";
import { once } from "../../base/scope.ts";
import { EMPTY } from "../../tensor/payload.ts";
import { Descriptor, type ReceivedFrame } from "../frame.ts";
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

/** The worker's end of the sockets and the memory that it inherited. The process ends when they close. */
export class Channel {
  readonly writer: FrameWriter;
  readonly progress: Progress;
  readonly #memory: TensorMemory;
  readonly #work = new Socket({ fd: Descriptor.WORK });
  readonly #control = new Socket({ fd: Descriptor.CONTROL });
  readonly #reply = new Socket({ fd: Descriptor.REPLY, readable: false });
  readonly #listener: ChannelListener;

  constructor(listener: ChannelListener) {
    // A signal that is sent to every process of a service is for the server, which finishes its work first.
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => {});
    const file = new SharedFile(Descriptor.MEMORY, loadLibc());
    this.#listener = listener;
    this.#memory = new TensorMemory(file, "worker", OWNER);
    this.progress = Progress.in(file);
    this.writer = new FrameWriter(this.#reply, this.#memory);
    this.#reply.on("error", () => process.exit(1));
    this.#listen(this.#work, (frame) => listener.work(frame));
    this.#listen(this.#control, (frame) => listener.control(frame));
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

  #listen(socket: Socket, receive: (frame: ReceivedFrame) => void): void {
    const reader = new FrameReader(this.#memory, receive);
    socket.on("data", (chunk: Buffer) => {
      reader.push(chunk);
      this.#listener.proceed();
    });
    for (const event of ["end", "error"]) socket.on(event, () => process.exit(1));
  }
}
