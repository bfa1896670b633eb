import { connect, type Socket } from "node:net";
import { until } from "../../grpc/testing/client.ts";
import { FLAG, FRAME } from "../protocol.ts";
import { frame, int32, OPENING, parse } from "./frames.ts";

/** Sends the frames that a test gives it, and answers nothing by itself. */
export class RawClient {
  readonly socket: Socket;
  readonly frames = [];
  #rest = Buffer.alloc(0);
  #pings = 0;

  constructor(t, address: string, opening = OPENING) {
    this.socket = connect({ host: "127.0.0.1", port: Number(address.split(":")[1]), noDelay: true });
    this.socket.on("error", () => {}).write(opening);
    this.socket.on("data", (chunk) => {
      const { frames, rest } = parse(Buffer.concat([this.#rest, chunk]));
      for (const each of frames) this.frames.push(each);
      this.#rest = rest;
    });
    t.after(() => this.socket.destroy());
  }

  send(...frames: Buffer[]): this {
    this.socket.write(Buffer.concat(frames));
    return this;
  }

  of(type: number, id?: number) {
    return this.frames.filter((each) => each.type === type && (id === undefined || each.id === id));
  }

  /** The last stream and the code of each. */
  get goAways(): number[][] {
    return this.of(FRAME.GOAWAY).map(({ payload }) => [payload.readUInt32BE(0), payload.readUInt32BE(4)]);
  }

  /** The stream and the code of each. */
  get resets(): number[][] {
    return this.of(FRAME.RST_STREAM).map(({ id, payload }) => [id, payload.readUInt32BE(0)]);
  }

  body(id: number): Buffer {
    return Buffer.concat(this.of(FRAME.DATA, id).map(({ payload }) => payload));
  }

  /** The frame that ends a stream. */
  async end(id: number) {
    const find = () => this.frames.find((each) => each.id === id && each.flags & FLAG.END_STREAM);
    await until(find);
    return find();
  }

  /** Resolves once the server has read what was sent, and its answers to that have come. */
  async roundTrip(): Promise<void> {
    // An acknowledgement overtakes the streams' frames in the same write, hence two.
    for (let ping = 0; ping < 2; ping++) {
      const mark = int32(1, ++this.#pings);
      const from = this.frames.length;
      this.send(frame(FRAME.PING, 0, 0, mark));
      await until(() => this.frames.slice(from).some(({ payload }) => payload.equals(mark)));
    }
  }

  /** Waits for the server's ping of this number, from 1, and acknowledges it. */
  async answerPing(number: number): Promise<void> {
    const find = () => this.of(FRAME.PING).filter(({ flags }) => flags === 0)[number - 1];
    await until(find);
    this.send(frame(FRAME.PING, FLAG.ACK, 0, find().payload));
  }
}
