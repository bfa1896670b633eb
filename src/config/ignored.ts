import type { ModelConfig } from "../generated/model_config_pb.ts";
import { agentPath, agentsOf, isProgram } from "./agents.ts";
import type { BackendTraits } from "./backend-traits.ts";
import { LLAMA_PARAMETERS, OWN_PARAMETERS } from "./own-parameters.ts";
import { keyPath } from "./paths.ts";
import type { Problem } from "./problems.ts";
import { isEnsemble } from "./tensor-specs.ts";

type IgnoredSetting = readonly [path: string, isSet: unknown, reason: string];

/** Settings that a valid configuration has, and that do nothing here. Each is worth a warning. */
export function ignoredSettings(config: ModelConfig, backend: BackendTraits): Problem[] {
  return [
    ...ignoredByBackend(config, backend),
    ...ignoredForDevices(config),
    ...ignoredParameters(config),
    ...ignoredAgents(config),
  ]
    .filter(([, isSet]) => isSet)
    .map(([path, , reason]) => ({ path, message: `'${path}' has no effect: ${reason}` }));
}

function ignoredByBackend(
  config: ModelConfig,
  { joinsBatches, optimizesGraph }: BackendTraits,
): IgnoredSetting[] {
  const { optimization } = config;
  const separate = "this model is given each request by itself. Work it out from their shapes.";
  const onnxOnly = "only ONNX models read it.";
  return [
    ["batch_input", !joinsBatches && config.batchInput.length, separate],
    ["batch_output", !joinsBatches && config.batchOutput.length, separate],
    [
      "model_operations",
      !joinsBatches && config.modelOperations?.opLibraryFilename.length,
      "load the library in the model's code.",
    ],
    ["optimization.graph", !optimizesGraph && optimization?.graph?.level, onnxOnly],
    ["optimization.execution_accelerators", !optimizesGraph && optimization?.executionAccelerators, onnxOnly],
  ];
}

function ignoredParameters(config: ModelConfig): IgnoredSetting[] {
  const parameter = (key: string, isRead: boolean, reason: string): IgnoredSetting => [
    keyPath("parameters", key),
    !isRead && Object.hasOwn(config.parameters, key),
    reason,
  ];
  const hasSteps = isEnsemble(config);
  return [
    parameter(
      OWN_PARAMETERS.splitBatches,
      hasSteps && config.maxBatchSize > 0,
      "only an ensemble that batches can split.",
    ),
    ...LLAMA_PARAMETERS.map((key) => parameter(key, config.backend === "llama", "only GGUF models read it.")),
    ...[OWN_PARAMETERS.executeTimeoutSecs, OWN_PARAMETERS.copyFiles].map((key) =>
      parameter(key, !hasSteps, "set it on the models of the ensemble's steps."),
    ),
    parameter(
      OWN_PARAMETERS.copyFiles,
      hasSteps || agentsOf(config).length === 0,
      "a model with repository agents is always served from a copy.",
    ),
  ];
}

function ignoredAgents(config: ModelConfig): IgnoredSetting[] {
  return agentsOf(config).map((agent, index) => [
    agentPath(index),
    !isProgram(agent) && Object.keys(agent.parameters).length === 0,
    'it names no file. Add parameters such as { key: "SHA256:1/model.onnx" value: "..." }.',
  ]);
}

function ignoredForDevices(config: ModelConfig): IgnoredSetting[] {
  const { optimization, instanceGroup } = config;
  const noCuda = "the server makes no CUDA streams, graphs or kernels of its own.";
  return [
    [
      "cc_model_filenames",
      Object.keys(config.ccModelFilenames).length,
      "every GPU runs the file in 'default_model_filename'.",
    ],
    ["optimization.priority", optimization?.priority, noCuda],
    ["optimization.cuda", optimization?.cuda, noCuda],
    ["optimization.gather_kernel_buffer_threshold", optimization?.gatherKernelBufferThreshold, noCuda],
    ["optimization.eager_batching", optimization?.eagerBatching, "it is for TensorRT."],
    ...instanceGroup.flatMap(({ hostPolicy, secondaryDevices }, index): IgnoredSetting[] => [
      [`instance_group[${index}].host_policy`, hostPolicy, "start Despina under taskset or numactl."],
      [`instance_group[${index}].secondary_devices`, secondaryDevices.length, "it is for TensorRT."],
    ]),
  ];
}
