import { Scope } from "../../../base/scope.ts";
import { optimizeEarly } from "../../../v8/jit.ts";
import { Channel, type ChannelListener } from "../../../worker/child/channel.ts";
import { ServerApi } from "../../../worker/child/server-api.ts";
import { Kind, type ReceivedFrame } from "../../../worker/frame.ts";
import type { ControlMessage, WorkMessage } from "../../../worker/messages.ts";
import { sendResult } from "../../../worker/rpc.ts";
import type { InstancePlan, SessionPlan } from "../plan.ts";
import { InstanceLoop } from "./instance-loop.ts";
import { Sessions } from "./sessions.ts";

/** Optimising costs as much CPU as about this many cold requests, so a worker that is hardly used is spared it. */
const OPTIMIZE_AFTER_CALLS = 1000;

/** Opens and closes a worker's instances, and gives each its frames. Nothing here waits for a run or a load. */
export class GraphServer implements ChannelListener {
  readonly #channel: Channel = new Channel(this);
  readonly #log = new ServerApi(this.#channel).log;
  readonly #sessions = new Sessions();
  /** Both by instance number. */
  readonly #owners = new Map<number, Scope>();
  readonly #loops: (InstanceLoop | undefined)[] = [];
  #calls = 0;

  work(frame: ReceivedFrame): void {
    if (frame.kind === Kind.MESSAGE) {
      void this.#handle(frame);
      return;
    }
    if (++this.#calls === OPTIMIZE_AFTER_CALLS) optimizeEarly();
    const loop = this.#loops[frame.instance];
    if (loop) loop.take(frame);
    else frame.lease?.[Symbol.dispose]();
    this.#sessions.arenas.ran();
  }

  control(frame: ReceivedFrame): void {
    const { op } = frame.metadata as ControlMessage;
    if (op === "ready") void sendResult(this.#channel.writer, frame, () => true);
    if (op !== "trim") return;
    void sendResult(this.#channel.writer, frame, () => {
      const holding = this.#channel.trim();
      if (!holding) this.#sessions.arenas.trimNow();
      return holding;
    });
  }

  proceed(): void {
    this.#channel.flush();
  }

  async #handle(frame: ReceivedFrame): Promise<void> {
    const message = frame.metadata as WorkMessage;
    await sendResult(this.#channel.writer, frame, () => {
      if (message.op === "open") return this.#open(message.instance, message.plan as InstancePlan);
      if (message.op === "close") return this.#close(message.instance);
      if (message.op === "exceeds") return this.#sessions.exceed(message.bytes);
      if (message.op === "describe") return this.#describe(message.session as SessionPlan);
      return this.#sessions[Symbol.dispose]();
    });
    if (message.op !== "finalize") return;
    await this.#channel.drained();
    process.exit(0);
  }

  async #open(number: number, plan: InstancePlan): Promise<void> {
    const owner = new Scope();
    this.#owners.set(number, owner);
    const session = await this.#sessions.use(plan.sessionKey, plan.session, owner);
    if (this.#owners.get(number) !== owner) return;
    const {
      name,
      session: { intraOpThreads },
    } = plan;
    this.#log.verbose(`${name} runs ONNX Runtime ${session.api.version} on up to ${intraOpThreads} threads`);
    const warn = (message: string): void => this.#log.warn(`${name}: ${message}`);
    this.#loops[number] = owner.use(new InstanceLoop(number, plan, session, this.#channel, warn));
  }

  async #close(number: number): Promise<void> {
    await using _owner = this.#owners.get(number);
    this.#owners.delete(number);
    this.#loops[number] = undefined;
  }

  async #describe(plan: SessionPlan): Promise<unknown> {
    await using owner = new Scope();
    return (await this.#sessions.use("", plan, owner)).describeOutputs();
  }
}
