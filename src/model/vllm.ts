import { readVllmSettings } from "../backends/vllm/settings.ts";
import { tokenizerFolder } from "../backends/vllm/tokenizer-folder.ts";
import { messageOf, quote } from "../base/status.ts";
import type { ModelConfig } from "../generated/model_config_pb.ts";
import { readChatTemplate } from "./chat-template.ts";
import type { ModelDescription } from "./description.ts";
import { takesCacheSalt } from "./named-calls.ts";
import type { ModelParts } from "./parts.ts";
import { Signature } from "./signature.ts";

/** For a model of the vllm backend whose instances have started: only then is its tokenizer on the disk. */
export async function describeVllm(
  config: ModelConfig,
  directory: string,
  version: number,
  { log, keysHaveNames }: Pick<ModelParts, "log" | "keysHaveNames">,
): Promise<Pick<ModelDescription, "chatTemplate" | "loras">> {
  try {
    const settings = await readVllmSettings(directory, version);
    if (settings.cachesPrefixes && keysHaveNames?.() && !takesCacheSalt(new Signature(config))) {
      log.warn(
        `model ${quote(config.name)}: API keys of different names share vLLM's prefix cache, so timing can show one ` +
          `what another has asked. Set "enable_prefix_caching": false in model.json, or give the backend an input 'cache_salt'.`,
      );
    }
    const folder = await tokenizerFolder(settings, process.env);
    const chatTemplate = await readChatTemplate(config, directory, version, { tokenizerFolder: folder });
    return { chatTemplate, loras: settings.loras };
  } catch (error) {
    // The backend has started without these files, so it is a variant of the user's. Its own template holds.
    const chatTemplate = await readChatTemplate(config, directory, version);
    return { chatTemplate: chatTemplate ?? { fault: messageOf(error).replace(/\.$/, "") } };
  }
}
