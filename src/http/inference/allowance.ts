import { quote } from "../../base/status.ts";
import type { Allocator } from "../../tensor/json/read-tensor.ts";
import type { Exchange } from "../transport/exchange.ts";
import { tooLarge } from "../transport/status.ts";

/** Bounds the tensors that one request's text turns into, which can be four times its size. */
export class Allowance implements Allocator {
  readonly #exchange: Exchange;
  readonly #limitBytes: number;
  #allocatedBytes = 0;
  #coveredBytes: number;

  /** The tensors take the place of the text in the budget. */
  constructor(exchange: Exchange, textBytes: number, limitBytes: number) {
    this.#exchange = exchange;
    this.#coveredBytes = textBytes;
    this.#limitBytes = limitBytes;
  }

  allocate(name: string, bytes: number): Buffer {
    const total = this.#allocatedBytes + bytes;
    if (total > this.#limitBytes) {
      throw tooLarge(`With input ${quote(name)}, the byte_size of the tensors (${total})`, this.#limitBytes);
    }
    if (total > this.#coveredBytes) {
      this.#exchange.take(total - this.#coveredBytes);
      this.#coveredBytes = total;
    }
    this.#allocatedBytes = total;
    return Buffer.allocUnsafe(bytes);
  }
}
