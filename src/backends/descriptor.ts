import type { BackendTraits } from "../config/backend-traits.ts";
import type { Findings } from "../config/findings.ts";
import type { Backend, ModelSource } from "../contract/backend.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import type { BackendParts } from "./parts.ts";

/** One version of a model, for code that only looks at its files. */
export type VersionFiles = Pick<ModelSource, "directory" | "version" | "config">;

/** A configuration, with what the files of one version say about it. */
export interface CompletedConfig {
  readonly config: ModelConfig;
  /** Whether a load may add to it: the model's code does, or its file could not be read. */
  readonly isOpen: boolean;
}

/** How `despina serve` takes a model that has no repository around it. Its file is `default_model_filename`. */
export interface LoneFileRules {
  /** Each with its dot. By default those of the backend's formats, or none if there is a `refusal`. */
  readonly extensions?: readonly string[];
  /** Whether a regular file with one of those is a model, where it might be anything. It runs no code. */
  recognizes?(path: string): Promise<boolean>;
  /** For a file that it does not recognize, such as "an XGBoost or LightGBM model". */
  readonly expected?: string;
  /** The answer to a file of one of the backend's formats that is not among the `extensions`. */
  readonly refusal?: string;
  /** The name of a file that makes its folder one model. It is the lone file, and that folder is version 1. */
  readonly marker?: string;
  /** `--watch` follows the files of such names in the file's folder and below. */
  readonly sources?: RegExp;
  /** Otherwise it follows those whose names add one of these to the file's own, */
  readonly suffixes?: readonly string[];
  /** and those that have one of these in place of its extension. */
  readonly companions?: readonly string[];
}

/**
 * All that the rest of the server knows of a backend. What a server needs of it is imported at the start,
 * because Node.js never retries an import that has failed, as one does in a moment without descriptors.
 */
export interface BackendDescriptor extends BackendTraits {
  /**
   * Without it, a Python-based backend of this name runs the models, from python/backends or the user's. The packages
   * of one of ours are the row of its name in `config/environments.ts`.
   */
  create?(parts: BackendParts): Backend;
  /** For `despina check`. It runs none of the model's code. Every backend that Despina has, has one. */
  check?(source: VersionFiles, findings: Findings): Promise<CompletedConfig>;
  /**
   * All the files that an instance reads, from the model's folder: a generation gets its own copy of them.
   * Undefined for a model that is code, which can open any file.
   */
  filesRead?(
    source: VersionFiles,
    abort: AbortSignal,
    backendDirectory: string | undefined,
  ): Promise<string[] | undefined>;
  /** Whether a Python-based backend of this name in `--backend-directory` runs its models instead. */
  readonly givesWay?: boolean;
  /** For one of Triton's backends that Despina lacks: what to do instead. */
  readonly alternative?: string;
  readonly loneFile?: LoneFileRules;
}
