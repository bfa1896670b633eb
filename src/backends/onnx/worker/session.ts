import { readFile } from "node:fs/promises";
import { dirname } from "node:path";
import { invalid, messageOf } from "../../../base/status.ts";
import { GPU_UNUSABLE } from "../../../contract/backend.ts";
import { ELEMENT_TYPES } from "../element-types.ts";
import type { Entries, InferredOutput, SessionPlan } from "../plan.ts";
import type { Api, Pointer } from "./api.ts";
import { edited } from "./edited.ts";
import type { Environment } from "./environment.ts";
import { RunCosts } from "./run-costs.ts";
import { configure } from "./session-options.ts";
import { DEFAULT_MEMORY, type Values } from "./values.ts";

const ARENA_ALLOCATOR = 1;
const LOG_FATAL_ERRORS = 4;
/** The driver is a stub, is too old, or does not match its kernel module. */
const UNFIT_DRIVER = /CUDA failure (34|35|36|803|804): [^;\n]*|undefined symbol: cu[A-Z]\w+/;

/** The arguments of `Run` after the session. */
export type RunArguments = readonly [
  options: Pointer,
  inputNames: BigUint64Array,
  inputs: BigUint64Array,
  inputCount: number,
  outputNames: BigUint64Array,
  outputCount: number,
  outputs: BigUint64Array,
];

/** A loaded graph, with its weights and its pool of threads. Several runs may be under way on it. */
export class Session implements AsyncDisposable {
  readonly api: Api;
  readonly values: Values;
  readonly plan: SessionPlan;
  readonly costs: RunCosts = new RunCosts();
  /** Set by a run, for `trim`. */
  someOutput: Pointer | undefined;
  readonly #session: Pointer;
  /** The same, if the plan has no narrow copy. */
  readonly #narrow: Pointer;
  /** Of the inputs and outputs, in C's form. */
  readonly #names = new Map<string, { readonly text: Buffer; readonly address: Pointer }>();
  #runsOnThreads = 0;
  #isPoolTaken = false;

  private constructor({ api, values }: Environment, plan: SessionPlan, session: Pointer, narrow: Pointer) {
    this.api = api;
    this.values = values;
    this.plan = plan;
    this.#session = session;
    this.#narrow = narrow;
    if (plan.memoryArena) for (const copy of this.#copies()) this.#startArena(copy);
  }

  /** On another thread, so that the worker's other models go on serving. */
  static async load(environment: Environment, plan: SessionPlan): Promise<Session> {
    const session = await create(environment, plan);
    try {
      const narrow = plan.hasNarrowCopy ? await create(environment, { ...plan, intraOpThreads: 1 }) : session;
      return new Session(environment, plan, session, narrow);
    } catch (error) {
      await environment.api.releaseSession(session);
      throw error;
    }
  }

  get isRunning(): boolean {
    return this.#runsOnThreads > 0 || this.#isPoolTaken;
  }

  /** In the file's order. */
  describeOutputs(): InferredOutput[] {
    const { api } = this;
    return Array.from({ length: Number(api.get("SessionGetOutputCount", this.#session)) }, (_, index) => {
      const type = api.get("SessionGetOutputTypeInfo", this.#session, index);
      const tensor = api.get("CastTypeInfoToTensorInfo", type);
      const elementType = tensor ? Number(api.get("GetTensorElementType", tensor)) : 0;
      const shape = tensor && api.hasShape(tensor) ? { shape: this.values.shapeOf(tensor) } : {};
      api.release.TypeInfo(type);
      return { elementType, ...shape };
    });
  }

  nameOf(name: string): Pointer {
    const known = this.#names.get(name);
    if (known) return known.address;
    const text = Buffer.from(new ArrayBuffer(Buffer.byteLength(name) + 1));
    text.write(name);
    const address = this.api.addressOf(text);
    this.#names.set(name, { text, address });
    return address;
  }

  /** The caller releases them. */
  createRunOptions(entries: Entries): Pointer {
    const options = this.api.get("CreateRunOptions");
    // A run that fails tells its client, and must not let clients fill the log.
    this.api.call.RunOptionsSetRunLogSeverityLevel(options, LOG_FATAL_ERRORS);
    for (const [key, value] of Object.entries(entries)) this.api.call.AddRunConfigEntry(options, key, value);
    return options;
  }

  runHere(args: RunArguments): void {
    this.api.call.Run(this.costs.isWorthWidth ? this.#session : this.#narrow, ...args);
  }

  /**
   * Width follows load. The pool's threads help whichever run has work for them, and a run does itself what they
   * do not take. So a second run borrows one of them, where a thread of its own would compete with it for a core.
   * Only one does: ONNX Runtime queues such runs at random, and another might wait behind it.
   */
  async runOnThread(args: RunArguments): Promise<void> {
    const borrows = this.#runsOnThreads > 0 && !this.#isPoolTaken && this.#hasPool();
    if (borrows) this.#isPoolTaken = true;
    else this.#runsOnThreads += 1;
    try {
      await (borrows
        ? this.api.runOnPool(this.#session, ...args)
        : this.api.callOnThread("Run", this.#session, ...args));
    } finally {
      if (borrows) this.#isPoolTaken = false;
      else this.#runsOnThreads -= 1;
    }
  }

  trim(): void {
    if (!this.plan.memoryArena || !this.someOutput) return;
    // The trim's run would wait for the pool that this one holds, and the whole worker with it.
    if (this.plan.parallel && this.isRunning) return;
    for (const copy of this.#copies()) this.#trimArena(copy, BigUint64Array.of(this.someOutput));
  }

  /** Only once no run is under way. */
  async [Symbol.asyncDispose](): Promise<void> {
    for (const copy of this.#copies()) await this.api.releaseSession(copy);
  }

  #copies(): Set<Pointer> {
    return new Set([this.#session, this.#narrow]);
  }

  /** The arena gives memory back only at the end of a run, so this starts one that stops at once. */
  #trimArena(session: Pointer, outputName: BigUint64Array): void {
    const options = this.createRunOptions({ "memory.enable_memory_arena_shrinkage": "cpu:0" });
    const output = new BigUint64Array(1);
    try {
      this.api.call.RunOptionsSetTerminate(options);
      this.api.call.Run(session, options, null, null, 0, outputName, 1, output);
    } catch {
      // It was told to stop.
    } finally {
      if (output[0]) this.api.release.Value(output[0]);
      this.api.release.RunOptions(options);
    }
  }

  #hasPool(): boolean {
    return this.plan.intraOpThreads > 1 && this.plan.providers.length === 0;
  }

  /** An arena keeps its first block for ever, so that one must not be made for a large request. */
  #startArena(session: Pointer): void {
    const { api } = this;
    const memory = api.get("CreateCpuMemoryInfo", ARENA_ALLOCATOR, DEFAULT_MEMORY);
    const arena = api.get("CreateAllocator", session, memory);
    api.release.Value(api.get("CreateTensorAsOrtValue", arena, BigInt64Array.of(1n), 1, ELEMENT_TYPES.UINT8));
    api.release.Allocator(arena);
    api.release.MemoryInfo(memory);
  }
}

async function create({ api, pointer }: Environment, plan: SessionPlan): Promise<Pointer> {
  const { file, edits } = plan;
  const session = new BigUint64Array(1);
  const options = api.get("CreateSessionOptions");
  try {
    configure(api, options, plan);
    if (edits.length === 0) {
      await api.callOnThread("CreateSession", pointer, file, options, session);
    } else {
      const model = edited(await readFile(file), edits);
      api.call.AddSessionConfigEntry(
        options,
        "session.model_external_initializers_file_folder_path",
        dirname(file),
      );
      await api.callOnThread("CreateSessionFromArray", pointer, model, model.length, options, session);
    }
    return session[0] as Pointer;
  } catch (error) {
    const [unfit] = UNFIT_DRIVER.exec(messageOf(error)) ?? [];
    const reason = unfit
      ? `${GPU_UNUSABLE}NVIDIA's driver does not fit the CUDA provider (${unfit.trim()}). Upgrade the driver.`
      : messageOf(error);
    throw invalid(`failed to load '${file}': ${reason}`);
  } finally {
    api.release.SessionOptions(options);
  }
}
