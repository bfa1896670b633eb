import { join } from "node:path";
import { equals } from "@bufbuild/protobuf";
import { Scope } from "../../base/scope.ts";
import { invalid, messageOf, quote, unavailable } from "../../base/status.ts";
import { type Agent, agentsOf, isProgram } from "../../config/agents.ts";
import { givenConfigToJson } from "../../config/json.ts";
import { ModelConfigSchema } from "../../generated/model_config_pb.ts";
import type { WorkerParts } from "../../worker/worker.ts";
import { type ConfigFile, configIn } from "../config-file.ts";
import { ModelFolder } from "../folder.ts";
import type { Repository } from "../repository.ts";
import { RepositoryStore, type Snapshot, type StoreOptions } from "../store.ts";
import { verifyChecksum } from "./checksum.ts";
import { copyFolder } from "./copy.ts";
import { findProgram, runProgram } from "./program.ts";

export interface AgentOptions
  extends Pick<StoreOptions, "configName" | "tracksChanges" | "backendDirectory"> {
  readonly agentDirectory: string | undefined;
  readonly workers: WorkerParts;
}

/**
 * Runs a model's repository agents in order, and returns what is to be loaded. They work on a folder of the
 * server's own, and the model is served from that same folder, so no write to the repository can come between
 * the check and the load, or reach an instance that restarts. The caller disposes the folders of both snapshots.
 */
export async function runAgents(
  found: Snapshot,
  options: AgentOptions,
  abort: AbortSignal,
): Promise<Snapshot> {
  const agents = agentsOf(found.config);
  const steps = await Promise.all(agents.map((agent) => stepOf(agent, options, abort)));
  // A download is the server's own already, but other loads share it, so no program gets to write there.
  const inPlace = found.folder.isCopy && !agents.some(isProgram);
  await using folder = inPlace ? found.folder.share() : await copyOf(found, options, abort);
  for (const step of steps) await step(folder.directory);
  return inPlace ? { ...found, folder: folder.share() } : await readResult(found, folder, options, abort);
}

async function stepOf(
  agent: Agent,
  { agentDirectory, workers }: AgentOptions,
  abort: AbortSignal,
): Promise<(directory: string) => Promise<void>> {
  if (isProgram(agent)) {
    const program = await findProgram(agent.name, agentDirectory);
    return (directory) => runProgram(program, agent, directory, workers, abort);
  }
  return async (directory) => {
    for (const [key, value] of Object.entries(agent.parameters))
      await verifyChecksum(directory, key, value, abort);
  };
}

async function copyOf(
  { folder, config, configFile }: Snapshot,
  { workers, configName }: AgentOptions,
  abort: AbortSignal,
): Promise<ModelFolder> {
  await using copying = new Scope();
  const path = join(copying.use(await workers.reaper.scratchFolder()).path, config.name);
  let changed = await copyFolder(folder.directory, path, agentsOf(config), abort).catch((error: unknown) => {
    abort.throwIfAborted();
    throw unavailable(
      `its files cannot be copied for its repository agents: ${messageOf(error).replace(/\.$/, "")}. ` +
        "Make them readable, and make room in TMPDIR.",
    );
  });
  // The agents must see the configuration that has named them.
  if (configFile && !isSame(await configIn(path, configName), configFile)) changed ??= configFile.path;
  if (changed)
    throw invalid(`${quote(changed)} changed during the load. Load the model when it is complete.`);
  return new ModelFolder(path, copying.move());
}

/** A program may have changed the files, the versions and the configuration. */
async function readResult(
  { config, configFile, keptVersions }: Snapshot,
  folder: ModelFolder,
  { configName, tracksChanges, backendDirectory, workers }: AgentOptions,
  abort: AbortSignal,
): Promise<Snapshot> {
  const result: Repository = {
    location: "agents",
    list: async () => [config.name],
    has: async (name) => name === config.name,
    open: async () => folder.share(),
  };
  const scratchFolder = () => workers.reaper.scratchFolder();
  const store = new RepositoryStore([result], {
    autoComplete: true,
    configName,
    tracksChanges,
    backendDirectory,
    scratchFolder,
  });
  // A configuration that came with the load request has no file, and stays.
  const written = configFile && (await configIn(folder.directory, configName));
  const overrides = written && !isSame(written, configFile) ? {} : { config: givenConfigToJson(config) };
  return {
    ...(await store.read(result.location, config.name, { ...overrides, keptVersions }, abort)),
    configFile,
  };
}

function isSame(file: ConfigFile | undefined, other: ConfigFile): boolean {
  return file !== undefined && equals(ModelConfigSchema, file.config, other.config);
}
