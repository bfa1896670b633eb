import { readFileSync } from "node:fs";
import { dirname } from "node:path";
import { invalid, messageOf } from "../../../base/status.ts";
import type { Tensor } from "../../../tensor/tensor.ts";
import type { Phases } from "../../../worker/child/runtime.ts";
import { ELEMENT_TYPES } from "../element-types.ts";
import type { Entries, InferredOutput, SessionPlan } from "../plan.ts";
import type { Api, Pointer } from "./api.ts";
import { edited } from "./edited.ts";
import { configure } from "./session-options.ts";
import { DEFAULT_MEMORY, Values } from "./values.ts";

const ARENA_ALLOCATOR = 1;
const LOG_WARNINGS = 2;
const LOG_FATAL_ERRORS = 4;

/** A loaded graph. There is one in a process, so its few small helpers are left to the process's end. */
export class Session implements Disposable {
  readonly #api: Api;
  readonly #values: Values;
  readonly #environment: Pointer;
  readonly #session: Pointer;
  readonly #runOptions: Pointer;
  /** Undefined if there is no arena. */
  readonly #trimOptions: Pointer | undefined;
  #lastWanted: readonly string[] = [];
  /** Of the run under way. 0 is none. */
  #inputValues = new BigUint64Array(0);
  #outputValues = new BigUint64Array(0);
  /** Keeps the data that the input values refer to from the garbage collector. */
  #inputs: readonly Tensor[] = [];

  constructor(api: Api, plan: SessionPlan) {
    this.#api = api;
    this.#environment = api.get("CreateEnv", LOG_WARNINGS, "despina");
    this.#values = new Values(api);
    this.#runOptions = this.#createRunOptions(plan.runEntries);
    if (plan.memoryArena) {
      this.#trimOptions = this.#createRunOptions({ "memory.enable_memory_arena_shrinkage": "cpu:0" });
      api.call.RunOptionsSetTerminate(this.#trimOptions);
    }
    const options = api.get("CreateSessionOptions");
    try {
      configure(api, options, plan);
      this.#session = this.#load(plan, options);
    } catch (error) {
      throw invalid(`failed to load '${plan.file}': ${messageOf(error)}`);
    } finally {
      api.release.SessionOptions(options);
    }
    if (plan.memoryArena) this.#startArena();
  }

  /** In the file's order. */
  describeOutputs(): InferredOutput[] {
    const api = this.#api;
    return Array.from({ length: Number(api.get("SessionGetOutputCount", this.#session)) }, (_, index) => {
      const type = api.get("SessionGetOutputTypeInfo", this.#session, index);
      const tensor = api.get("CastTypeInfoToTensorInfo", type);
      const elementType = tensor ? Number(api.get("GetTensorElementType", tensor)) : 0;
      const shape = tensor && api.hasShape(tensor) ? { shape: this.#values.shapeOf(tensor) } : {};
      api.release.TypeInfo(type);
      return { elementType, ...shape };
    });
  }

  /** The outputs are valid only inside `use`. One of ONNX's optional type may be missing. */
  run(
    inputs: readonly Tensor[],
    wanted: readonly string[],
    phases: Phases,
    use: (outputs: Tensor[]) => void,
  ): void {
    const api = this.#api;
    if (inputs.length > this.#inputValues.length) this.#inputValues = new BigUint64Array(inputs.length);
    if (wanted.length > this.#outputValues.length) this.#outputValues = new BigUint64Array(wanted.length);
    this.#inputs = inputs;
    this.#lastWanted = wanted;
    try {
      const names = this.#inputs.map((input, index) => {
        this.#inputValues[index] = this.#values.create(input);
        return input.name;
      });
      phases.modelStarts();
      try {
        api.call.Run(
          this.#session,
          this.#runOptions,
          names,
          this.#inputValues,
          names.length,
          wanted,
          wanted.length,
          this.#outputValues,
        );
      } finally {
        phases.modelEnds();
      }
      const outputs: Tensor[] = [];
      for (let index = 0; index < wanted.length; index++) {
        const value = this.#outputValues[index] as Pointer;
        if (api.get("HasValue", value)) outputs.push(this.#values.read(wanted[index] as string, value));
      }
      use(outputs);
    } finally {
      this.#release(this.#outputValues);
      this.#release(this.#inputValues);
      this.#inputs = [];
    }
  }

  /** The arena gives memory back only at the end of a run, so this starts one that stops at once. */
  trim(): void {
    if (!this.#trimOptions || this.#lastWanted.length === 0) return;
    try {
      this.#api.call.Run(
        this.#session,
        this.#trimOptions,
        [],
        null,
        0,
        this.#lastWanted,
        1,
        this.#outputValues,
      );
    } catch {
      // It was told to stop.
    } finally {
      this.#release(this.#outputValues);
    }
  }

  [Symbol.dispose](): void {
    this.#api.release.Session(this.#session);
    this.#api.release.Env(this.#environment);
  }

  #load({ file, edits }: SessionPlan, options: Pointer): Pointer {
    const api = this.#api;
    if (edits.length === 0) return api.get("CreateSession", this.#environment, file, options);
    const model = edited(readFileSync(file), edits);
    api.call.AddSessionConfigEntry(
      options,
      "session.model_external_initializers_file_folder_path",
      dirname(file),
    );
    return api.get("CreateSessionFromArray", this.#environment, model, model.length, options);
  }

  /** An arena keeps its first block for ever, so that one must not be made for a large request. */
  #startArena(): void {
    const api = this.#api;
    const memory = api.get("CreateCpuMemoryInfo", ARENA_ALLOCATOR, DEFAULT_MEMORY);
    const arena = api.get("CreateAllocator", this.#session, memory);
    api.release.Value(api.get("CreateTensorAsOrtValue", arena, BigInt64Array.of(1n), 1, ELEMENT_TYPES.UINT8));
    api.release.Allocator(arena);
  }

  #createRunOptions(entries: Entries): Pointer {
    const options = this.#api.get("CreateRunOptions");
    // A run that fails tells its client, and must not let clients fill the log.
    this.#api.call.RunOptionsSetRunLogSeverityLevel(options, LOG_FATAL_ERRORS);
    for (const [key, value] of Object.entries(entries)) this.#api.call.AddRunConfigEntry(options, key, value);
    return options;
  }

  #release(values: BigUint64Array): void {
    for (let index = 0; index < values.length; index++) {
      if (values[index]) this.#api.release.Value(values[index] as Pointer);
      values[index] = 0n;
    }
  }
}
