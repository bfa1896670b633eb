import { systemClock } from "../../../base/clock.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import type { Phases } from "../../../worker/child/runtime.ts";
import type { Pointer } from "./api.ts";
import type { RunArguments, Session } from "./session.ts";

type Use = (outputs: Tensor[]) => void;

/** One instance's runs on a session, one at a time. */
export class Runner implements Disposable {
  readonly #session: Session;
  readonly #hasFixedCost: boolean;
  readonly #beforeThread: () => void;
  readonly #options: Pointer;
  /** Of the run under way. Among the values, 0 is none. */
  #inputNames = new BigUint64Array(0);
  #inputValues = new BigUint64Array(0);
  #outputNames = new BigUint64Array(0);
  #outputValues = new BigUint64Array(0);
  /** Keeps the data that the input values refer to from the garbage collector. */
  #inputs: readonly Tensor[] = [];

  constructor(session: Session, hasFixedCost: boolean, beforeThread: () => void) {
    this.#session = session;
    this.#hasFixedCost = hasFixedCost;
    this.#beforeThread = beforeThread;
    this.#options = session.createRunOptions(session.plan.runEntries);
  }

  /**
   * The outputs are valid only inside `use`. One of ONNX's optional type may be missing.
   * Returns a promise if the run goes on in another thread.
   */
  run(
    inputs: readonly Tensor[],
    wanted: readonly string[],
    phases: Phases,
    use: Use,
  ): Promise<void> | undefined {
    const session = this.#session;
    let running: Promise<void> | undefined;
    try {
      const args = this.#prepare(inputs, wanted);
      const sizes: number[] = [];
      for (const { data, shape } of inputs) {
        sizes.push(data.length);
        for (const axis of shape) sizes.push(axis);
      }
      const startUs = systemClock.nowUs();
      phases.modelStarts();
      if (this.#hasFixedCost && session.costs.staysHere(sizes, startUs, session.isRunning)) {
        try {
          session.runHere(args);
        } finally {
          phases.modelEnds();
        }
        session.costs.ran(sizes, startUs, systemClock.nowUs(), true);
        use(this.#outputs(wanted));
      } else {
        running = this.#runOnThread(args, phases, () => {
          session.costs.ran(sizes, startUs, systemClock.nowUs(), false);
          use(this.#outputs(wanted));
        });
      }
    } finally {
      if (!running) this.#release();
    }
    return running;
  }

  /** The run under way fails before its next operator, and so do all later ones. */
  stop(): void {
    this.#session.api.call.RunOptionsSetTerminate(this.#options);
  }

  [Symbol.dispose](): void {
    this.#session.api.release.RunOptions(this.#options);
  }

  async #runOnThread(args: RunArguments, phases: Phases, then: () => void): Promise<void> {
    try {
      this.#beforeThread();
      try {
        await this.#session.runOnThread(args);
      } finally {
        phases.modelEnds();
      }
      then();
    } finally {
      this.#release();
    }
  }

  #prepare(inputs: readonly Tensor[], wanted: readonly string[]): RunArguments {
    const session = this.#session;
    if (inputs.length > this.#inputValues.length) {
      this.#inputNames = new BigUint64Array(inputs.length);
      this.#inputValues = new BigUint64Array(inputs.length);
    }
    if (wanted.length > this.#outputValues.length) {
      this.#outputNames = new BigUint64Array(wanted.length);
      this.#outputValues = new BigUint64Array(wanted.length);
    }
    this.#inputs = inputs;
    for (let index = 0; index < inputs.length; index++) {
      const input = this.#inputs[index] as Tensor;
      this.#inputNames[index] = session.nameOf(input.name);
      this.#inputValues[index] = session.values.create(input);
    }
    for (let index = 0; index < wanted.length; index++)
      this.#outputNames[index] = session.nameOf(wanted[index] as string);
    session.someOutput ??= this.#outputNames[0];
    return [
      this.#options,
      this.#inputNames,
      this.#inputValues,
      inputs.length,
      this.#outputNames,
      wanted.length,
      this.#outputValues,
    ];
  }

  #outputs(wanted: readonly string[]): Tensor[] {
    const { api, values } = this.#session;
    const outputs: Tensor[] = [];
    for (let index = 0; index < wanted.length; index++) {
      const value = this.#outputValues[index] as Pointer;
      if (api.get("HasValue", value)) outputs.push(values.read(wanted[index] as string, value));
    }
    return outputs;
  }

  #release(): void {
    this.#releaseEach(this.#outputValues);
    this.#releaseEach(this.#inputValues);
    this.#inputs = [];
  }

  #releaseEach(values: BigUint64Array): void {
    for (let index = 0; index < values.length; index++) {
      if (values[index]) this.#session.api.release.Value(values[index] as Pointer);
      values[index] = 0n;
    }
  }
}
