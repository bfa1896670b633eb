import { quote } from "../base/status.ts";
import type { ModelConfig, ModelRepositoryAgents_Agent } from "../generated/model_config_pb.ts";
import { keyPath } from "./paths.ts";
import type { Problems } from "./problems.ts";

export type Agent = ModelRepositoryAgents_Agent;

/** The one agent that is built in. Any other is a program. */
const CHECKSUM_AGENT = "checksum";

/** By the names that a parameter may give, in lower case. */
const ALGORITHMS: ReadonlyMap<string, string> = new Map([
  ["md5", "MD5"],
  ["sha256", "SHA256"],
  ["sha-256", "SHA256"],
]);

export function agentsOf(config: ModelConfig): readonly Agent[] {
  return config.modelRepositoryAgents?.agents ?? [];
}

export function isProgram({ name }: Agent): boolean {
  return name !== CHECKSUM_AGENT;
}

export function agentPath(index: number): string {
  return `model_repository_agents.agents[${index}]`;
}

/** Reads `ALGORITHM:FILE`, which `agentProblems` has accepted. */
export function checksumKey(key: string): { algorithm: string; file: string } {
  const colon = key.indexOf(":");
  return { algorithm: ALGORITHMS.get(key.slice(0, colon).toLowerCase()) ?? "", file: key.slice(colon + 1) };
}

/** `inside` finds fault with a file that is not in the model's folder. */
export function* agentProblems(
  config: ModelConfig,
  inside: (path: string, file: string) => Problems,
): Problems {
  for (const [index, agent] of agentsOf(config).entries()) {
    if (/[/\\\0]|^\.{0,2}$/.test(agent.name)) {
      const message = `${quote(agent.name)} cannot be the name of an agent. Give a plain name, such as "checksum".`;
      yield { path: `${agentPath(index)}.name`, message };
    }
    for (const key of isProgram(agent) ? [] : Object.keys(agent.parameters)) {
      const path = keyPath(`${agentPath(index)}.parameters`, key);
      const { algorithm, file } = checksumKey(key);
      if (!key.includes(":")) {
        const message = `failed to parse key: ${key}. Write it as ALGORITHM:FILE, such as "SHA256:1/model.onnx".`;
        yield { path, message };
      } else if (!algorithm) {
        yield { path, message: `Unsupported checksum algorithm: ${key.split(":")[0]}. Use SHA256 or MD5.` };
      } else yield* inside(path, file);
    }
  }
}
