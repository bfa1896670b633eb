import { LLAMA_PARAMETERS, settingNameOf } from "../../config/own-parameters.ts";
import { defaultOptions, type ServerOptions } from "../../server/options.ts";
import { ignored, works } from "../flag.ts";
import type { Given } from "../given.ts";
import { withSettings } from "../settings.ts";
import { anyText, bool, bytes, integer, optionalText } from "../values.ts";

const GROWS = "A worker's shared memory grows and shrinks as needed, outside /dev/shm.";

const WORKING = [
  works(
    "default-max-batch-size",
    integer(0),
    undefined,
    "The max_batch_size that auto-complete gives a model that can batch; 4 unless set.",
  ),
  works("*,default-max-batch-size", integer(0), undefined, "The same, for one backend."),
  works(
    "onnxruntime,intra_op_thread_count",
    integer(0),
    undefined,
    "An instance's threads within an operator, unless its model sets them.",
  ),
  works(
    "onnxruntime,inter_op_thread_count",
    integer(0),
    undefined,
    "An instance's threads across operators, unless its model sets them.",
  ),
  ...LLAMA_PARAMETERS.map((key) =>
    works(`llama,${settingNameOf(key)}`, integer(0), undefined, `The default of ${key} for GGUF models.`, {
      ours: true,
    }),
  ),
];

export const BACKEND_FLAGS = {
  directory: works(
    "backend-directory",
    optionalText("DIR"),
    undefined,
    "Where Python-based backends are, each as NAME/model.py.",
  ),
  installRequirements: works(
    "python-install-requirements",
    bool,
    defaultOptions().installRequirements,
    "Give a Python model that has a requirements.txt a cached environment of its own, and make the pinned environments that models name.",
    { ours: true },
  ),
  copyModelFiles: works(
    "copy-model-files",
    bool,
    defaultOptions().copyModelFiles,
    "Serve models that are files, not code, from a copy in TMPDIR, so that no write to the repository reaches them.",
    { ours: true },
  ),
  config: withSettings("backend-config", "[BACKEND,]KEY=VALUE", "A setting for one backend, or for all.", [
    ...WORKING,
    ignored(
      "onnxruntime,enable-global-threadpool",
      bool,
      "Each model has threads of its own; the two thread counts apply to each, with or without it.",
    ),
    ignored("python,shm-default-byte-size", bytes(), GROWS),
    ignored("python,shm-growth-byte-size", bytes(), GROWS),
    ignored("python,shm-region-prefix-name", anyText("NAME"), "A worker's shared memory has no name."),
    ignored("python,shm_message_queue_size", integer(), "Messages to a worker go through a socket."),
    ignored(
      "python,stub-timeout-seconds",
      integer(),
      "Use --model-load-timeout-secs and --exit-timeout-secs.",
    ),
    ignored("python,thread-pool-size", integer(), "Calls from Python models need no threads in the server."),
    ignored("*", anyText("VALUE"), "No backend of Despina reads it."),
  ]),
};

type BackendOptions = Pick<
  ServerOptions,
  "backendDirectory" | "backendConfig" | "installRequirements" | "installEnvironments" | "copyModelFiles"
>;

export function backendOptions(given: Given): BackendOptions {
  const backendConfig = new Map<string, Map<string, string>>();
  for (const { setting, value } of given.uses(...WORKING)) {
    if (!setting) continue;
    const settings = backendConfig.get(setting.scope) ?? new Map<string, string>();
    backendConfig.set(setting.scope, settings.set(setting.key, String(value)));
  }
  return {
    backendDirectory: given.get(BACKEND_FLAGS.directory),
    backendConfig,
    copyModelFiles: given.get(BACKEND_FLAGS.copyModelFiles),
    installRequirements: given.get(BACKEND_FLAGS.installRequirements),
    installEnvironments: false,
  };
}
