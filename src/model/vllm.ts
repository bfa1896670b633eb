import { readVllmSettings } from "../backends/vllm/settings.ts";
import { tokenizerFolder } from "../backends/vllm/tokenizer-folder.ts";
import { messageOf } from "../base/status.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { readChatTemplate } from "./chat-template.ts";
import type { ModelDescription } from "./description.ts";

/** For a model of the vllm backend whose instances have started: only then is its tokenizer on the disk. */
export async function describeVllm(
  config: ModelConfig,
  directory: string,
  version: number,
): Promise<Pick<ModelDescription, "chatTemplate" | "loras">> {
  try {
    const settings = await readVllmSettings(directory, version);
    const folder = await tokenizerFolder(settings, process.env);
    const chatTemplate = await readChatTemplate(config, directory, version, { tokenizerFolder: folder });
    return { chatTemplate, loras: settings.loras };
  } catch (error) {
    // The backend has started without these files, so it is a variant of the user's. Its own template holds.
    const chatTemplate = await readChatTemplate(config, directory, version);
    return { chatTemplate: chatTemplate ?? { fault: messageOf(error).replace(/\.$/, "") } };
  }
}
