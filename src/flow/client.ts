import { Queue, type QueueNode } from "../base/queue.ts";
import type { StatusError } from "../base/status.ts";
import type { CallContext, SequenceClient } from "../contract/call.ts";
import type { BudgetClient, ByteBudget, Stall } from "./budget.ts";

/** With more than this unsent, a client's calls are paused until half of it has left. */
export const MAX_BACKLOG_BYTES = 1024 * 1024;
/** A socket takes less than this without its reader's help. */
const LARGE_BACKLOG_BYTES = 64 * 1024;

/** What carries a client's calls. */
export interface Transport {
  /** Drops the unread answers, with the connection or stream that they wait on. */
  disconnect(reason: StatusError): void;
  /** `isBehind` or `mustRead` may have changed. It is called from inside schedulers. */
  flowChanged?(): void;
}

/** A call, as its client sees it. */
export interface ClientMember {
  /** Defined while the rest of its request is awaited. */
  upload(readSinceUs: number): Stall | undefined;
  updatePause(): void;
  /** The calls before it have all been answered. */
  becameFirst(): void;
  close(): void;
}

/**
 * An HTTP/1.1 connection or a gRPC stream: calls whose answers leave one after another, so that they share
 * one backlog. A gRPC connection is not one, since a proxy puts many clients on it.
 */
export class Client implements BudgetClient, SequenceClient {
  readonly budget: ByteBudget;
  readonly context: CallContext = { caller: undefined, trace: undefined, client: this };
  /** These two belong to the calls: all that are open, and those that are yet to be answered in order. */
  readonly calls = new Queue<ClientMember>();
  readonly order = new Queue<ClientMember>();
  /** Of its latest response. */
  model: string | undefined;
  readonly #transport: Transport;
  #node: QueueNode<BudgetClient> | undefined;
  /** Given to the transport. */
  #unsentBytes = 0;
  /** Of responses that wait for an earlier call's. */
  #waitingBytes = 0;
  /** Sent by models in spite of a pause. Reading counts as progress only once it has made up for them. */
  #overrunBytes = 0;
  #progressUs = 0;
  #behind = false;
  #advancing = false;
  #readSinceUs = 0;
  #unreadUs = 0;
  #unreadFromUs: number | undefined;
  #sequencesForSlot = 0;
  #sequencesForRequest = 0;

  constructor(budget: ByteBudget, transport: Transport) {
    this.budget = budget;
    this.#transport = transport;
    this.#node = budget.clients.push(this);
  }

  /** It does not read as fast as it is answered. */
  get isBehind(): boolean {
    return this.#behind;
  }

  get hasWaitingAnswers(): boolean {
    return this.#waitingBytes > 0;
  }

  get hasTooManyWaitingAnswers(): boolean {
    return this.#waitingBytes > MAX_BACKLOG_BYTES;
  }

  /** One of its sequences may be waiting for the slot of another, which only its next request can free. */
  get mustRead(): boolean {
    return this.#sequencesForSlot > 0 && this.#sequencesForRequest > 0;
  }

  get unreadUs(): number {
    const fromUs = this.#unreadFromUs;
    return this.#unreadUs + (fromUs === undefined ? 0 : this.budget.clock.nowUs() - fromUs);
  }

  get stalledUs(): number {
    return this.#unsentBytes > 0 ? this.budget.clock.nowUs() - this.#progressUs : 0;
  }

  /** The transport has stopped reading requests, or reads them again. */
  setReading(reading: boolean): void {
    if (reading === (this.#unreadFromUs === undefined)) return;
    this.#unreadUs = this.unreadUs;
    this.#readSinceUs = this.budget.clock.nowUs();
    this.#unreadFromUs = reading ? undefined : this.#readSinceUs;
  }

  countSequence(waitsFor: "slot" | "request", change: 1 | -1): void {
    const before = this.mustRead;
    if (waitsFor === "slot") this.#sequencesForSlot += change;
    else this.#sequencesForRequest += change;
    if (this.mustRead !== before) this.#transport.flowChanged?.();
  }

  /** The transport has been given this much more to send. It is negative if encoding made an answer smaller. */
  queued(bytes: number): void {
    this.#change(bytes, 0);
  }

  /** The client has taken this much. With 0, says that the server is still at work on an answer. */
  sent(bytes: number): void {
    this.#overrunBytes = Math.max(this.#overrunBytes - bytes, 0);
    if (this.#overrunBytes === 0) this.#progressUs = this.budget.clock.nowUs();
    this.#change(-bytes, 0);
  }

  /** Responses of this size have begun to wait for their turn, or, if negative, have had it. */
  waiting(bytes: number): void {
    this.#change(0, bytes);
  }

  /** For a caller in this process, which keeps its own backlog. */
  setBehind(behind: boolean): void {
    this.#behind = behind;
    this.updatePauses();
  }

  /** It has read all that could be sent, and waits for the server. */
  caughtUp(): void {
    this.#overrunBytes = 0;
    this.sent(0);
  }

  overran(bytes: number): void {
    this.#overrunBytes += bytes;
  }

  stalls(): Stall[] {
    const isRead = this.#unreadFromUs === undefined;
    const stalls = isRead ? [...this.calls].flatMap((call) => call.upload(this.#readSinceUs) ?? []) : [];
    const bytes = this.#unsentBytes + this.#waitingBytes;
    const end = (reason: StatusError): void => {
      this.#progressUs = this.budget.clock.nowUs(); // The transport may need a moment to let go.
      this.#transport.disconnect(reason);
    };
    const blameless = this.#unsentBytes === 0;
    return bytes > 0
      ? [...stalls, { kind: "answers", bytes, blameless, sinceUs: this.#progressUs, end }]
      : stalls;
  }

  updatePauses(): void {
    for (const call of [...this.calls]) call.updatePause();
  }

  /** In a loop, since each call that gets its turn may end at once. */
  leaveOrder(node: QueueNode<ClientMember>): void {
    const wasFirst = this.order.first === node;
    this.order.remove(node);
    if (!wasFirst || this.#advancing) return;
    this.#advancing = true;
    for (let told: unknown; this.order.first && this.order.first !== told; ) {
      const { first } = this.order;
      told = first;
      first.item.becameFirst();
    }
    this.#advancing = false;
  }

  /** Newest first, so that no call gets its turn, or an instance, only to be closed. */
  closeCalls(): void {
    if (this.calls.size <= 1) this.calls.first?.item.close();
    else for (const call of [...this.calls].reverse()) call.close();
  }

  /** The transport holds none of its bytes any more. */
  close(): void {
    const node = this.#node;
    if (!node) return;
    this.closeCalls();
    this.setReading(true);
    this.budget.clients.remove(node);
    this.#node = undefined;
    this.budget.releaseOutput(this.#unsentBytes + this.#waitingBytes);
  }

  #change(unsent: number, waiting: number): void {
    if (!this.#node || unsent + waiting === 0) return;
    if (this.#unsentBytes === 0 && (unsent > 0 || this.#waitingBytes === 0)) {
      this.#progressUs = this.budget.clock.nowUs();
      this.#overrunBytes = 0;
    }
    const wasBehind = this.#behind;
    const hadTooMany = this.hasTooManyWaitingAnswers;
    const hadWaiting = this.hasWaitingAnswers;
    this.#unsentBytes += unsent;
    this.#waitingBytes += waiting;
    this.#behind = this.#unsentBytes > (wasBehind ? MAX_BACKLOG_BYTES / 2 : MAX_BACKLOG_BYTES);
    const isLarge = this.#unsentBytes + this.#waitingBytes >= LARGE_BACKLOG_BYTES;
    if (unsent + waiting > 0) this.budget.addOutput(unsent + waiting, isLarge ? this.model : undefined);
    else this.budget.releaseOutput(-unsent - waiting);
    if (this.#behind !== wasBehind || this.hasTooManyWaitingAnswers !== hadTooMany) this.updatePauses();
    else if (this.hasWaitingAnswers !== hadWaiting) this.order.first?.item.updatePause();
    if (this.#behind !== wasBehind) this.#transport.flowChanged?.();
  }
}
