import { messageOf } from "../../../base/status.ts";
import { GPU_UNUSABLE } from "../../../contract/backend.ts";
import type { Provider, SessionPlan } from "../plan.ts";
import type { Api, Pointer } from "./api.ts";

/** Fills in ONNX Runtime's `OrtSessionOptions`. */
export function configure(api: Api, options: Pointer, plan: SessionPlan): void {
  const { call } = api;
  call.SetSessionLogId(options, plan.logId);
  call.SetSessionGraphOptimizationLevel(options, plan.optimizationLevel);
  call.SetSessionExecutionMode(options, Number(plan.parallel));
  call.SetIntraOpNumThreads(options, plan.intraOpThreads);
  call.SetInterOpNumThreads(options, plan.interOpThreads);
  if (!plan.memoryArena) call.DisableCpuMemArena(options);
  if (!plan.memoryPattern) call.DisableMemPattern(options);
  for (const [key, value] of Object.entries(plan.sessionEntries))
    call.AddSessionConfigEntry(options, key, value);
  for (const provider of plan.providers) addProvider(api, options, provider);
  for (const library of plan.operatorLibraries) call.RegisterCustomOpsLibrary_V2(options, library);
}

function addProvider(api: Api, sessionOptions: Pointer, { name, options }: Provider): void {
  const provider = api.get(`Create${name}ProviderOptions`);
  try {
    const keys = Object.keys(options);
    api.call[`Update${name}ProviderOptions`](provider, keys, Object.values(options), keys.length);
    api.call[`SessionOptionsAppendExecutionProvider_${name}_V2`](sessionOptions, provider);
  } catch (error) {
    // The rest of this message is a place in ONNX Runtime's source.
    const [unloadable] = /Failed to load library .*/s.exec(messageOf(error)) ?? [];
    if (!unloadable) throw error;
    throw new Error(
      `${name === "CUDA" ? GPU_UNUSABLE : ""}the ${name} provider cannot start. ${unloadable.trim()}. Install the ` +
        "NVIDIA library that it names and put its folder on LD_LIBRARY_PATH, or give the model an instance_group of KIND_CPU.",
    );
  } finally {
    api.release[`${name}ProviderOptions`](provider);
  }
}
