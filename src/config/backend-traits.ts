import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { Problems } from "./problems.ts";

/** A kind of model file, and the names that go with it in a configuration. */
export interface ModelFormat {
  readonly filename: string;
  /** Other names that such a file may have. */
  readonly pattern?: RegExp;
  /** A backend whose formats have none accepts any. */
  readonly platform?: string;
  /** Absent where it may be either. */
  readonly isDirectory?: boolean;
}

/** What a configuration's defaults and checks need to know of a backend. `backends/table.ts` lists them. */
export interface BackendTraits {
  readonly name: string;
  /** In order of preference. */
  readonly formats: readonly ModelFormat[];
  /** The default `default_model_filename`, where that is not the format's. `files` are those of a version's folder. */
  defaultFile?(config: ModelConfig, files: readonly string[]): string | undefined;
  /** The default `count` of a group on the CPU, if not 1. */
  readonly cpuInstances?: number;
  /** Whether a group of KIND_AUTO is one of KIND_MODEL: the runtime places the model itself. */
  readonly placesItself?: boolean;
  /** Whether a group of KIND_AUTO is one of KIND_CPU, whatever the machine has. */
  readonly cpuOnly?: boolean;
  /** Whether its outputs may lack the dimensions of 1 that they declare, as those of Triton's do. */
  readonly squeezesOutputs?: boolean;
  /** Its own rules, for a load and for `despina check`. They hold before auto-complete as well as after. */
  configProblems?(config: ModelConfig): Problems;
  /** Whether it joins a batch's tensors. Otherwise its model gets the requests one by one. */
  readonly joinsBatches?: boolean;
  /** Whether it reads `optimization.graph` and `optimization.execution_accelerators`. */
  readonly optimizesGraph?: boolean;
  /** Whether `runtime: "model.py"` would name another implementation than this one. */
  readonly refusesPythonRuntime?: boolean;
}

export const ENSEMBLE_PLATFORM = "ensemble";
export const TENSORRT_PLATFORM = "tensorrt_plan";
/** A Python model's file, and the `runtime` of a backend that is written in Python. */
export const PYTHON_FILE = "model.py";
