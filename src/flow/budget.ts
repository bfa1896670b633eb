import { type Clock, type Timer, US_PER_SECOND } from "../base/clock.ts";
import { Queue } from "../base/queue.ts";
import { type StatusError, unavailable } from "../base/status.ts";
import { POLL_INTERVAL_US, PollHistory } from "./poll-history.ts";

export interface BudgetListener {
  released(bytes: number, heldBytes: number): void;
}

/** Bytes that wait for a client: the part of a request that it has sent, or the answers that it has not read. */
export interface Stall {
  readonly kind: "upload" | "answers";
  readonly bytes: number;
  /** They wait for a model's answer to an earlier request, which is not the client's fault. */
  readonly blameless?: boolean;
  /** When the client last made progress with them. */
  readonly sinceUs: number;
  /** Gives the bytes up, and fails what they belong to. */
  end(error: StatusError): void;
}

export interface BudgetClient {
  stalls(): Stall[];
  /** The answer of `holdsBack` may have changed. */
  updatePauses(): void;
}

/** How long a client may keep the server waiting while its bytes are needed. */
export const STALL_US = US_PER_SECOND;
/** Likewise for a small backlog, while the large ones hold enough to make the room. */
export const SMALL_BACKLOG_STALL_US = 5 * US_PER_SECOND;
/** Likewise for a blameless client. It has a bound only because its first request may wait for the room itself. */
export const BLAMELESS_STALL_US = 30 * US_PER_SECOND;
/** Back-pressure alone lets a client hold less than this: 1 MiB of tensors, which JSON makes about 3 MiB. */
const SMALL_BACKLOG_BYTES = 4 * 1024 * 1024;
/** Requests and answers can each use this part of the limit, however much the other holds. */
const LEAST_SHARE = 1 / 8;
/** Models go on once the answers fill no more of their room than this. */
const RESUME_SHARE = 7 / 8;
/** A request takes the room of an upload that has this many times its size, stalled or not. */
const LARGE_UPLOAD_FACTOR = 16;
/** A request of up to this part of the limit may pass it, by the least share, while uploads or unread answers hold the room. */
const SMALL_REQUEST_SHARE = 1 / 32;

function totalBytes(stalls: Stall[]): number {
  return stalls.reduce((sum, { bytes }) => sum + bytes, 0);
}

/**
 * Bounds the bytes of requests and of unsent answers. A request that does not fit is refused. An answer exists
 * already, so its model is held back until there is room. Either way, the longest stalled clients make room.
 */
export class ByteBudget {
  readonly limitBytes: number;
  readonly clock: Clock;
  readonly clients = new Queue<BudgetClient>();
  readonly #listener: BudgetListener | undefined;
  readonly #heldBack = new Set<string>();
  readonly #polls = new PollHistory(BLAMELESS_STALL_US);
  #inputBytes = 0;
  #outputBytes = 0;
  /** Runs while more than the least share is held, and after a request did not fit. Stalls count only while it does. */
  #check: Timer | undefined;
  /** The answers have passed their room, and have yet to fall to where models go on. */
  #isOver = false;
  /** Retries of a refused request must find the stalls timed, however little they hold. */
  #checkUntilUs = 0;
  /** A call has been held back since then. */
  #roomWanted = false;

  constructor(limitBytes: number, clock: Clock, listener?: BudgetListener) {
    this.limitBytes = limitBytes;
    this.clock = clock;
    this.#listener = listener;
  }

  get heldBytes(): number {
    return this.#inputBytes + this.#outputBytes;
  }

  /** Throws UNAVAILABLE if there is no room. `wholeBytes` is the size of the whole request, if known. */
  takeInput(bytes: number, taker: BudgetClient, wholeBytes = Number.POSITIVE_INFINITY): void {
    if (this.#inputBytes + bytes > this.#roomBeside(this.#outputBytes))
      this.#makeRoom(bytes, taker, wholeBytes);
    this.#inputBytes += bytes;
    this.#checkLater();
  }

  releaseInput(bytes: number): void {
    this.#inputBytes -= bytes;
    if (this.#check) this.#stopCheckIfEmpty();
    this.#listener?.released(bytes, this.heldBytes);
  }

  /** `model` is given if the answers are large enough to be worth holding it back. */
  addOutput(bytes: number, model: string | undefined): void {
    this.#outputBytes += bytes;
    this.#checkLater();
    if (this.#outputBytes <= this.#roomBeside(this.#inputBytes)) return;
    this.#isOver = true;
    if (model === undefined || this.#heldBack.has(model)) return;
    this.#heldBack.add(model);
    this.#updatePauses();
  }

  releaseOutput(bytes: number): void {
    this.#outputBytes -= bytes;
    if (this.#isOver) this.#resumeIfRoom();
    if (this.#check) this.#stopCheckIfEmpty();
  }

  /** Whether a call to the model must wait until there is room for its answer. */
  holdsBack(model: string): boolean {
    const held = this.#heldBack.size > 0 && this.#heldBack.has(model);
    this.#roomWanted ||= held;
    return held;
  }

  #roomBeside(otherBytes: number): number {
    return Math.max(this.limitBytes - otherBytes, this.limitBytes * LEAST_SHARE);
  }

  /** Ends nobody unless that gives enough room. */
  #makeRoom(bytes: number, taker: BudgetClient, wholeBytes: number): void {
    const stalls = this.#stalls(taker);
    const hasStalled = this.#stallTest(stalls, this.heldBytes + bytes - this.limitBytes);
    const answersMatter = this.#outputBytes > this.limitBytes * LEAST_SHARE;
    const mayEnd = (stall: Stall): boolean =>
      stall.kind === "upload"
        ? hasStalled(stall) || stall.bytes >= wholeBytes * LARGE_UPLOAD_FACTOR
        : hasStalled(stall) && answersMatter;
    const left = { upload: this.#inputBytes + bytes, answers: this.#outputBytes };
    const chosen: Stall[] = [];
    for (const stall of stalls.filter(mayEnd)) {
      chosen.push(stall);
      left[stall.kind] -= stall.bytes;
      if (left.upload > this.#roomBeside(left.answers)) continue;
      for (const each of chosen) this.#end(each);
      return;
    }
    this.#checkUntilUs = this.clock.nowUs() + SMALL_BACKLOG_STALL_US;
    this.#startCheck();
    // Those clients may have stalled already, but it takes a second to tell.
    const room =
      this.#roomBeside(this.#outputBytes) + Math.min(totalBytes(stalls), this.limitBytes * LEAST_SHARE);
    if (wholeBytes <= this.limitBytes * SMALL_REQUEST_SHARE && this.#inputBytes + bytes <= room) return;
    throw unavailable(
      `the server already holds ${this.heldBytes} bytes of requests and answers, and its limit is ` +
        `${this.limitBytes}. Retry later, or raise --max-queued-bytes.`,
    );
  }

  #checkLater(): void {
    if (this.heldBytes > this.limitBytes * LEAST_SHARE || this.#isOver) this.#startCheck();
  }

  #startCheck(): void {
    if (this.#check) return;
    this.#polls.tick(this.clock.nowUs());
    this.#check = this.clock.after(POLL_INTERVAL_US, () => {
      this.#check = undefined;
      if (this.clock.nowUs() < this.#checkUntilUs) this.#startCheck();
      else this.#checkLater();
      if (this.#isOver) this.#endStalledReaders();
      if (this.#isOver) this.#resumeIfRoom();
    });
  }

  #stopCheckIfEmpty(): void {
    if (this.heldBytes > 0) return;
    this.#check?.cancel();
    this.#check = undefined;
  }

  #endStalledReaders(): void {
    const stalls = this.#stalls();
    // One answer may be larger than the whole budget, and its reader harms nobody while nobody waits.
    if (stalls.length === 1 && !this.#roomWanted) return;
    let excess = this.#excessOutput();
    for (const stall of stalls.filter(this.#stallTest(stalls, excess))) {
      if (excess <= 0) break;
      excess -= stall.bytes;
      this.#end(stall);
    }
  }

  /** Tells which of `stalls` have lasted long enough to be ended for `neededBytes` of room. */
  #stallTest(stalls: Stall[], neededBytes: number): (stall: Stall) => boolean {
    const large = stalls.filter(({ kind, bytes }) => kind === "answers" && bytes >= SMALL_BACKLOG_BYTES);
    const smallUs = totalBytes(large) >= neededBytes ? SMALL_BACKLOG_STALL_US : STALL_US;
    return ({ kind, bytes, sinceUs }) =>
      this.#polls.hasPolled(kind === "answers" && bytes < SMALL_BACKLOG_BYTES ? smallUs : STALL_US, sinceUs);
  }

  #excessOutput(): number {
    return this.#outputBytes - this.#roomBeside(this.#inputBytes) * RESUME_SHARE;
  }

  #resumeIfRoom(): void {
    if (this.#excessOutput() > 0) return;
    this.#isOver = false;
    this.#roomWanted = false;
    if (this.#heldBack.size === 0) return;
    this.#heldBack.clear();
    this.#updatePauses();
  }

  #updatePauses(): void {
    for (const client of [...this.clients]) client.updatePauses();
  }

  /** Longest first, without those that hold so much less than the others that ending them would gain nothing. */
  #stalls(except?: BudgetClient): Stall[] {
    const all = [...this.clients].flatMap((client) => (client === except ? [] : client.stalls()));
    const stalls = all.filter(
      ({ blameless, sinceUs }) => !blameless || this.#polls.hasPolled(BLAMELESS_STALL_US, sinceUs),
    );
    const meanBytes = totalBytes(stalls) / stalls.length;
    return stalls.filter(({ bytes }) => bytes >= meanBytes / 8).sort((a, b) => a.sinceUs - b.sinceUs);
  }

  #end(stall: Stall): void {
    const what = stall.kind === "upload" ? "an unfinished request" : "unread answers";
    const waitedMs = Math.round((this.clock.nowUs() - stall.sinceUs) / 1000);
    stall.end(
      unavailable(
        `the server needed the ${stall.bytes} bytes of ${what}, which had not moved for ${waitedMs} ms. ` +
          "Retry, or raise --max-queued-bytes.",
      ),
    );
  }
}
