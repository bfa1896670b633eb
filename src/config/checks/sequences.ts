import { quote } from "../../base/status.ts";
import {
  type ModelSequenceBatching_Control as Control,
  ModelSequenceBatching_Control_Kind as ControlKind,
  DataType,
  type ModelSequenceBatching,
  type ModelSequenceBatching_State as State,
} from "../../generated/model_config_pb.ts";
import type { Problems } from "../problems.ts";
import { preferredSizeProblems } from "./batching.ts";
import { fits, showDims } from "./tensors.ts";

const ID_TYPES = [
  DataType.TYPE_UINT64,
  DataType.TYPE_INT64,
  DataType.TYPE_UINT32,
  DataType.TYPE_INT32,
  DataType.TYPE_STRING,
];

const VALUE_FIELDS = "'int32_false_true', 'fp32_false_true' and 'bool_false_true'";

export function* sequenceProblems(batching: ModelSequenceBatching, maxBatchSize: number): Problems {
  const strategy = batching.strategyChoice;
  if (strategy.case === "oldest") {
    yield* preferredSizeProblems(strategy.value.preferredBatchSize, maxBatchSize, "sequence_batching.oldest");
  } else if (strategy.case === "direct") {
    const share = strategy.value.minimumSlotUtilization;
    if (!(share >= 0 && share <= 1)) {
      yield { path: "sequence_batching.direct.minimum_slot_utilization", message: "must be from 0.0 to 1.0" };
    }
  }
  yield* controlProblems(batching);
  const names = new Set<string>();
  for (const [index, state] of batching.state.entries()) {
    const path = `sequence_batching.state[${index}]`;
    yield* stateProblems(state, path);
    if (names.has(state.inputName)) {
      yield { path: `${path}.input_name`, message: `state ${quote(state.inputName)} is declared twice` };
    }
    names.add(state.inputName);
  }
}

function* controlProblems({ controlInput }: ModelSequenceBatching): Problems {
  const names = new Set<string>();
  const kinds = new Set<ControlKind>();
  for (const [index, { name, control: controls }] of controlInput.entries()) {
    const parent = `sequence_batching.control_input[${index}]`;
    if (name === "") yield { path: parent, message: "a control tensor must have a name" };
    else if (names.has(name))
      yield { path: parent, message: `control tensor ${quote(name)} is declared twice` };
    names.add(name);
    for (const [place, control] of controls.entries()) {
      const fault = kinds.has(control.kind) ? "is given to more than one tensor" : faultOfControl(control);
      if (fault)
        yield { path: `${parent}.control[${place}]`, message: `${ControlKind[control.kind]} ${fault}` };
      kinds.add(control.kind);
    }
  }
}

function faultOfControl(control: Control): string | undefined {
  const given = [control.int32FalseTrue, control.fp32FalseTrue, control.boolFalseTrue].filter(
    (values) => values.length > 0,
  );
  if (control.kind !== ControlKind.CONTROL_SEQUENCE_CORRID) {
    if (given.length !== 1) return `needs exactly one of ${VALUE_FIELDS}`;
    return given[0]?.length === 2 ? undefined : "needs exactly 2 entries: the values for false and for true";
  }
  if (given.length > 0) return `takes none of ${VALUE_FIELDS}`;
  if (ID_TYPES.includes(control.dataType)) return undefined;
  return `needs a 'data_type' of ${ID_TYPES.map((type) => DataType[type]).join(", ")}`;
}

function* stateProblems(state: State, parent: string): Problems {
  const subject = `state ${quote(state.inputName)}`;
  const required = { input_name: state.inputName, output_name: state.outputName, data_type: state.dataType };
  for (const [field, value] of Object.entries(required)) {
    if (!value) yield { path: `${parent}.${field}`, message: `${subject} must specify '${field}'` };
  }
  const [initial, second] = state.initialState;
  if (second)
    yield { path: `${parent}.initial_state[1]`, message: `${subject} can have only one 'initial_state'` };
  if (!initial) return;

  const path = `${parent}.initial_state[0]`;
  const start = `the initial state of ${quote(state.inputName)}`;
  if (initial.name === "") yield { path, message: `${start} must specify 'name'` };
  if (!initial.stateData.case) yield { path, message: `${start} must specify 'zero_data' or 'data_file'` };
  if (initial.dataType !== state.dataType) {
    yield {
      path: `${path}.data_type`,
      message: `${start} must have the state's type, ${DataType[state.dataType]}`,
    };
  }
  if (initial.dims.some((size) => size < 0n) || !fits(initial.dims, state.dims)) {
    const message = `${start} needs fixed dims that fit ${showDims(state.dims)}, not ${showDims(initial.dims)}`;
    yield { path: `${path}.dims`, message };
  }
}
