import { isAbsolute } from "node:path";
import { messageOf } from "../base/status.ts";
import type { Findings } from "../config/findings.ts";
import { gateOf, gateProblems, RECORDING } from "../config/gate.ts";
import { keyPath } from "../config/paths.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { readRecordedSample } from "../model/gate/recorded-sample.ts";

export async function checkGateRecording(
  directory: string,
  config: ModelConfig,
  findings: Findings,
): Promise<void> {
  const gate = gateProblems(config).length === 0 ? gateOf(config) : undefined;
  const recording = gate?.recording;
  if (!gate || recording === undefined) return;
  const path = keyPath("parameters", RECORDING);
  try {
    const { warning } = await readRecordedSample({ ...gate, recording }, config.name, directory);
    if (warning) findings.warn(path, warning);
  } catch (error) {
    const message = `${messageOf(error)} The gate lets no version load without it.`;
    // The machine that checks need not be the one that serves.
    if (isAbsolute(recording)) findings.warn(path, message);
    else findings.error(path, message);
  }
}
