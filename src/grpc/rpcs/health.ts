import { type Timer, US_PER_SECOND } from "../../base/clock.ts";
import type { ClientCall } from "../../flow/client-call.ts";
import { Health, HealthCheckResponse_ServingStatus as ServingStatus } from "../../generated/health_pb.ts";
import type { Service } from "../../service/api.ts";
import type { Payload } from "../../tensor/payload.ts";
import { noRequest, shuttingDown } from "../status.ts";
import type { Exchange, Handler } from "../transport/exchange.ts";
import type { RpcContext } from "./context.ts";
import { decode, encode } from "./generated.ts";

export const WATCH_PERIOD_US = US_PER_SECOND;

/** As in Triton, every service name stands for the whole server. */
export async function health(service: Service): Promise<{ status: ServingStatus }> {
  return { status: (await service.isReady()) ? ServingStatus.SERVING : ServingStatus.NOT_SERVING };
}

/** Sends the status, and again whenever it has changed. */
export class HealthWatch implements Handler {
  readonly #exchange: Exchange;
  readonly #context: RpcContext;
  #sent: ServingStatus | undefined;
  #timer: Timer | undefined;
  #closed = false;

  constructor(exchange: Exchange, context: RpcContext) {
    this.#exchange = exchange;
    this.#context = context;
  }

  message(bytes: Payload, call: ClientCall): undefined {
    call.close();
    this.#exchange.inbox.close();
    try {
      decode(Health.method.watch.input, bytes);
      void this.#poll();
    } catch (failure) {
      this.#exchange.fail(failure);
    }
  }

  inputEnded(failure: Error | undefined): void {
    this.#exchange.fail(failure ?? noRequest());
  }

  drain(): void {
    this.#report(ServingStatus.NOT_SERVING);
    this.#exchange.fail(shuttingDown());
  }

  closed(): void {
    this.#closed = true;
    this.#timer?.cancel();
  }

  async #poll(): Promise<void> {
    try {
      const { status } = await health(this.#context.service);
      if (this.#closed) return;
      this.#report(status);
      this.#timer = this.#context.clock.after(WATCH_PERIOD_US, () => void this.#poll());
    } catch (failure) {
      this.#exchange.fail(failure);
    }
  }

  #report(status: ServingStatus): void {
    if (status !== this.#sent)
      this.#exchange.outbox.send(encode(Health.method.watch.output, { status }), undefined);
    this.#sent = status;
  }
}
