import { create } from "@bufbuild/protobuf";
import { reflect } from "@bufbuild/protobuf/reflect";
import { type ModelConfig, ModelConfigSchema } from "../generated/model_config_pb.ts";
import { ConfigError, type Diagnostic, type Position, type ReportDiagnostic } from "./diagnostics.ts";
import { nearest } from "./paths.ts";
import { Binder } from "./text/bind.ts";
import { decodeFile } from "./text/decode.ts";
import { parseEntries } from "./text/syntax.ts";
import { Tokens } from "./text/tokens.ts";
import { noteMaxBatchSize } from "./written-zero.ts";

export { ConfigError, type Diagnostic, type Position };

export const MAX_CONFIG_BYTES = 1024 * 1024;
export const MAX_DIAGNOSTICS = 100;

const START: Position = { line: 1, column: 1 };

export interface ParsedConfig {
  /** Whatever could be read. */
  readonly config: ModelConfig;
  /** In the order of the file. */
  readonly diagnostics: readonly Diagnostic[];
  /** By paths such as `input[0].dims[1]` and `parameters["key"].string_value`. */
  readonly positions: ReadonlyMap<string, Position>;
  /** The paths whose values could not be read. With "", the file's structure is in doubt. */
  readonly unread: ReadonlySet<string>;
}

/** Reads a config.pbtxt. `file` names it in messages. Throws a ConfigError with every problem. */
export function readConfig(bytes: Uint8Array, file: string): ModelConfig {
  const { config, diagnostics } = parseConfig(bytes, file);
  if (diagnostics.length > 0) throw new ConfigError(diagnostics);
  return config;
}

/** Like `readConfig`, but never throws. */
export function parseConfig(bytes: Uint8Array, file: string): ParsedConfig {
  const config = create(ModelConfigSchema);
  const diagnostics: Diagnostic[] = [];
  const enough = new Error("no room for more diagnostics");
  const report: ReportDiagnostic = ({ line, column }, message, fix) => {
    diagnostics.push({ file, line, column, message, ...(fix && { fix }) });
    if (diagnostics.length === MAX_DIAGNOSTICS) throw enough;
  };
  const binder = new Binder(report);
  let isSound = false;
  try {
    if (bytes.length > MAX_CONFIG_BYTES) {
      const problem = `the file has ${bytes.length} bytes, and the limit is ${MAX_CONFIG_BYTES}`;
      report(START, problem, "keep large data in files of its own");
    } else {
      const entries = parseEntries(new Tokens(decodeFile(bytes), report), report);
      const syntaxErrors = diagnostics.length;
      binder.fill(reflect(ModelConfigSchema, config), entries, "");
      if (binder.positions.has("max_batch_size")) noteMaxBatchSize(config);
      isSound = syntaxErrors === 0;
    }
  } catch (thrown) {
    if (thrown !== enough) throw thrown;
  }
  diagnostics.sort((a, b) => a.line - b.line || a.column - b.column);
  if (!isSound) binder.unread.add("");
  return { config, diagnostics, positions: binder.positions, unread: binder.unread };
}

/** Where a path was written, or else the nearest block that holds it, or else the start of the file. */
export function positionOf({ positions }: ParsedConfig, path: string): Position {
  return nearest(positions, path) ?? START;
}
