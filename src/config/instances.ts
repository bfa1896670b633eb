import { create } from "@bufbuild/protobuf";
import { quote } from "../base/status.ts";
import {
  ModelInstanceGroup_Kind as Kind,
  type ModelConfig,
  type ModelInstanceGroup,
  ModelInstanceGroupSchema,
} from "../generated/model_config_pb.ts";
import { type BackendTraits, TENSORRT_PLATFORM } from "./backend-traits.ts";
import { type Problems, refuseAny } from "./problems.ts";
import { isEnsemble } from "./tensor-specs.ts";
import { cloneConfig } from "./written-zero.ts";

export interface Devices {
  readonly gpus: readonly number[];
  /** With no GPU, a group that asks for one runs on the CPU. */
  readonly gpuFallback: boolean;
}

export interface InstancePlan {
  /** As in Triton, the copies of an instance on several GPUs share their name. */
  readonly name: string;
  readonly kind: "CPU" | "GPU" | "MODEL";
  readonly deviceId: number;
  readonly passive: boolean;
  readonly resources: readonly { readonly name: string; readonly count: number; readonly global: boolean }[];
  /** At least 1. An instance of priority 2 gets half the turns of one of priority 1. */
  readonly priority: number;
}

/** Each is a process, so a slip of the finger must not start a million. */
const MAX_INSTANCES = 1024;

/** A copy in which every group has a name, a count and its devices. Applying it again changes nothing. */
export function withInstanceGroups(
  given: ModelConfig,
  backend: BackendTraits,
  devices: Devices,
): ModelConfig {
  const config = cloneConfig(given);
  if (isEnsemble(config)) return config;
  if (config.instanceGroup.length === 0) {
    config.instanceGroup.push(create(ModelInstanceGroupSchema, { name: config.name }));
  }
  for (const [index, group] of config.instanceGroup.entries()) {
    group.name ||= `${config.name}_${index}`;
    fillGroup(group, backend, devices);
  }
  refuseAny(config.name, [...groupProblems(config, devices)]);
  return config;
}

function fillGroup(
  group: ModelInstanceGroup,
  { cpuInstances = 1, placesItself, cpuOnly }: BackendTraits,
  { gpus, gpuFallback }: Devices,
): void {
  if (group.kind === Kind.AUTO && placesItself && group.gpus.length === 0) group.kind = Kind.MODEL;
  if (group.kind === Kind.AUTO) {
    if (!cpuOnly && gpus.length > 0 && group.gpus.every((id) => gpus.includes(id))) group.kind = Kind.GPU;
    else moveToCpu(group);
  }
  if (group.count < 1) group.count = group.kind === Kind.CPU ? cpuInstances : 1;
  if (group.kind !== Kind.GPU) return;
  if (gpus.length === 0 && gpuFallback) moveToCpu(group);
  else if (group.gpus.length === 0) group.gpus = [...gpus];
}

function moveToCpu(group: ModelInstanceGroup): void {
  group.kind = Kind.CPU;
  group.gpus = [];
}

function* groupProblems(config: ModelConfig, { gpus }: Devices): Problems {
  let total = 0;
  for (const [index, group] of config.instanceGroup.entries()) {
    const path = `instance_group[${index}]`;
    const subject = `instance group ${quote(group.name)} has kind KIND_${Kind[group.kind]} but`;
    const absent = group.gpus.find((id) => !gpus.includes(id));
    if (group.kind !== Kind.GPU) {
      if (group.gpus.length > 0) {
        yield { path: `${path}.gpus`, message: `${subject} specifies one or more GPUs. Remove 'gpus'.` };
      }
    } else if (gpus.length === 0) {
      const remedy = "Start the server with --gpu-fallback=cpu to run it on the CPU, or use KIND_CPU.";
      yield { path: `${path}.kind`, message: `${subject} no GPUs are available. ${remedy}` };
    } else if (absent !== undefined) {
      const message = `${subject} specifies invalid or unsupported gpu id ${absent}. The GPUs here are ${gpus.join(", ")}.`;
      yield { path: `${path}.gpus`, message };
    }
    if (group.profile.length > 0 && config.platform !== TENSORRT_PLATFORM) {
      yield { path: `${path}.profile`, message: "only TensorRT models have profiles. Remove 'profile'." };
    }
    total += group.count * Math.max(1, group.gpus.length);
  }
  if (total > MAX_INSTANCES) {
    const message = `the groups ask for ${total} instances, and the limit is ${MAX_INSTANCES}. Lower 'count'.`;
    yield { path: "instance_group", message };
  }
}

/** One plan for each instance of a configuration that has been through `withInstanceGroups`. */
export function instancePlans(config: ModelConfig): InstancePlan[] {
  const plans: InstancePlan[] = [];
  for (const group of config.instanceGroup) {
    const kind = group.kind === Kind.GPU ? "GPU" : group.kind === Kind.MODEL ? "MODEL" : "CPU";
    const resources =
      group.rateLimiter?.resources.map(({ name, count, global }) => ({ name, count, global })) ?? [];
    const priority = group.rateLimiter?.priority || 1;
    for (let index = 0; index < group.count; index++) {
      for (const deviceId of kind === "GPU" ? group.gpus : [0]) {
        plans.push({
          name: `${group.name}_${index}`,
          kind,
          deviceId,
          passive: group.passive,
          resources,
          priority,
        });
      }
    }
  }
  return plans;
}
