import { mkdtemp, readdir, readFile, writeFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { claimedInputs } from "../../backends/claims.ts";
import { ONNX } from "../../backends/onnx/descriptor.ts";
import { findModelFile } from "../../backends/onnx/graph.ts";
import { runScript } from "../../backends/python/installer.ts";
import { withDeadline } from "../../base/abort.ts";
import { US_PER_SECOND } from "../../base/clock.ts";
import { invalid, quote } from "../../base/status.ts";
import { Signature } from "../../model/signature.ts";
import { copyFiles } from "../../repository/copy-files.ts";
import { piecesOf } from "../../tensor/payload.ts";
import type { Shape } from "../../tensor/tensor.ts";
import type { EngineInput, Variant } from "./engine.ts";
import { loadOf, openPython } from "./python.ts";

export interface Quantized {
  /** A static graph has fixed ranges, from the calibration requests. A dynamic one finds them in each batch. */
  readonly method: "static" | "dynamic";
  /** The name of the graph among the `files`. */
  readonly file: string;
  readonly files: Variant["files"];
}

export const INT8_NOTES: Readonly<Record<Quantized["method"], string>> = {
  static:
    "Its ranges come from the requests that it was tuned on. Tune it again if the inputs change in kind.",
  dynamic:
    "Its ranges come from each batch, so an answer varies a little with the other requests in its batch.",
};

const LIMIT_MINUTES = 30;
/** More would cost time, and hardly widen a range. */
const MAX_CALIBRATION_REQUESTS = 64;

/** The model in int8. It is made once for a scratch folder, whichever engine asks first. */
export async function quantized(input: EngineInput, abort: AbortSignal): Promise<Quantized> {
  const record = join(input.scratch, "int8.json");
  const known = await readFile(record, "utf8").catch(() => undefined);
  if (known) return JSON.parse(known);

  const folder = await mkdtemp(join(input.scratch, "int8-"));
  const file = freeName(await readdir(join(input.model.directory, String(input.model.version))));
  const method = await runQuantizer(input, join(folder, file), abort);
  const files = (await readdir(folder)).map((name) => ({ name, path: join(folder, name) }));
  const made = { method, file, files };
  await writeFile(record, JSON.stringify(made));
  return made;
}

/** An earlier one is left as it is, since a server may be using it. */
function freeName(taken: readonly string[]): string {
  for (let number = 1; ; number++) {
    const name = `model.tuned-int8${number > 1 ? `-${number}` : ""}.onnx`;
    if (!taken.some((each) => each.toLowerCase().startsWith(name))) return name;
  }
}

async function runQuantizer(
  input: EngineInput,
  target: string,
  abort: AbortSignal,
): Promise<Quantized["method"]> {
  const { model, tools } = input;
  await using python = await openPython("quantizer", input, abort);
  await using work = await tools.reaper.scratchFolder();
  // A copy, because ONNX's own reader follows no link to external data.
  const copy = join(work.path, "model");
  const paths = (await ONNX.filesRead?.(model, abort, undefined)) ?? [];
  const changed = await copyFiles(model.directory, copy, paths, abort);
  if (changed) throw invalid(`${quote(changed)} changed while it was read. Try again once it is complete.`);
  const request = {
    source: join(copy, relative(model.directory, await findModelFile(model))),
    target,
    inputs: claimedInputs(model.config).map(({ name }) => name),
    calibration: await writeCalibration(input, work.path),
  };
  const path = join(work.path, "request.json");
  await writeFile(path, JSON.stringify(request));

  const command = { ...python.command, env: { ORT_DISABLE_TELEMETRY: "1", ...python.command.env } };
  const late = (): Error => invalid(`the model was not quantized within ${LIMIT_MINUTES} minutes`);
  const limitUs = LIMIT_MINUTES * 60 * US_PER_SECOND;
  const { text, failure } = await withDeadline(tools.clock, limitUs, late, abort, (stop) =>
    runScript(command, "run_quantizer.py", [path], loadOf(input, stop)),
  );
  if (failure) throw invalid(text.replace(/\s+/g, " ").trim() || `the quantizer ${failure}`);
  return text as Quantized["method"];
}

type Sample = Record<string, { path: string; shape: Shape }>;

async function writeCalibration({ model, calibration }: EngineInput, folder: string): Promise<Sample[]> {
  const signature = new Signature(model.config);
  const step = Math.ceil(calibration.length / MAX_CALIBRATION_REQUESTS);
  const samples: Sample[] = [];
  for (const inputs of calibration.filter((_, index) => index % step === 0)) {
    const entries = [];
    for (const tensor of inputs.filter(({ datatype }) => datatype !== "BYTES")) {
      const path = join(folder, `${samples.length}-${entries.length}.bin`);
      await writeFile(path, piecesOf(tensor.data));
      entries.push([tensor.name, { path, shape: signature.asModelSees(tensor).shape }]);
    }
    samples.push(Object.fromEntries(entries));
  }
  return samples;
}
