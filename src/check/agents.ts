import { agentPath, agentsOf, isProgram } from "../config/agents.ts";
import type { Findings } from "../config/findings.ts";
import { keyPath } from "../config/paths.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { verifyChecksum } from "../repository/agents/checksum.ts";
import { findProgram } from "../repository/agents/program.ts";

/** Looks for each program but runs none, so only the checksums before the first one can be verified. */
export async function checkAgents(
  directory: string,
  config: ModelConfig,
  agentDirectory: string | undefined,
  findings: Findings,
): Promise<void> {
  let mayHaveChanged = false;
  for (const [index, agent] of agentsOf(config).entries()) {
    if (isProgram(agent)) {
      await findings.attempt(`${agentPath(index)}.name`, () => findProgram(agent.name, agentDirectory));
      mayHaveChanged = true;
    }
    for (const [key, value] of mayHaveChanged ? [] : Object.entries(agent.parameters)) {
      const path = keyPath(`${agentPath(index)}.parameters`, key);
      await findings.attempt(path, () => verifyChecksum(directory, key, value));
    }
  }
}
