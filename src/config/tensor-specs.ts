import { invalid } from "../base/status.ts";
import type {
  DataType,
  ModelConfig,
  ModelEnsembling_Step,
  ModelInput,
  ModelOutput,
} from "../generated/model_config_pb.ts";
import { DATATYPES, type Datatype } from "../tensor/datatype.ts";
import type { Shape } from "../tensor/tensor.ts";

/** An input or output of a model, in the server's own types. */
export interface TensorSpec {
  readonly name: string;
  readonly datatype: Datatype;
  /** As configured, without the batch dimension. */
  readonly dims: Shape;
  /** As clients see it: with -1 in front if the model batches. */
  readonly shape: Shape;
  /** As the model sees it, without the batch dimension, where that differs from `dims`. */
  readonly reshape: Shape | undefined;
  readonly optional: boolean;
  readonly ragged: boolean;
  /** Empty if there is none. */
  readonly labelFile: string;
}

export function inputSpecs(config: ModelConfig): TensorSpec[] {
  return config.input.map((input) => ({
    ...describe(config, input),
    optional: input.optional,
    ragged: input.allowRaggedBatch,
    labelFile: "",
  }));
}

export function outputSpecs(config: ModelConfig): TensorSpec[] {
  return config.output.map((output) => ({
    ...describe(config, output),
    optional: false,
    ragged: false,
    labelFile: output.labelFilename,
  }));
}

function describe(
  config: ModelConfig,
  tensor: ModelInput | ModelOutput,
): Omit<TensorSpec, "optional" | "ragged" | "labelFile"> {
  const dims = tensor.dims.map(Number);
  return {
    name: tensor.name,
    datatype: datatypeOf(tensor.dataType),
    dims,
    shape: config.maxBatchSize > 0 ? [-1, ...dims] : dims,
    reshape: tensor.reshape?.shape.map(Number),
  };
}

export function datatypeOf(dataType: DataType): Datatype {
  const datatype = DATATYPES[dataType - 1];
  if (!datatype) throw invalid("a tensor of the configuration must specify 'data_type', such as TYPE_FP32");
  return datatype;
}

export function dataTypeNumber(datatype: Datatype): DataType {
  return DATATYPES.indexOf(datatype) + 1;
}

export function isDecoupled(config: ModelConfig): boolean {
  return config.modelTransactionPolicy?.decoupled ?? false;
}

export function isEnsemble(config: ModelConfig): boolean {
  return config.schedulingChoice.case === "ensembleScheduling";
}

/** None for a model that is no ensemble. */
export function ensembleSteps({ schedulingChoice }: ModelConfig): readonly ModelEnsembling_Step[] {
  return schedulingChoice.case === "ensembleScheduling" ? schedulingChoice.value.step : [];
}

/** The models that an ensemble's steps run, each once. */
export function stepModels(config: ModelConfig): string[] {
  return [...new Set(ensembleSteps(config).map((step) => step.modelName))];
}
