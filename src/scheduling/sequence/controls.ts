import { invalid } from "../../base/status.ts";
import { datatypeOf } from "../../config/tensor-specs.ts";
import { SEQUENCE_END, SEQUENCE_START, type SequenceId } from "../../contract/inference.ts";
import {
  type ModelSequenceBatching_Control as Control,
  ModelSequenceBatching_Control_Kind as Kind,
  type ModelConfig,
  type ModelSequenceBatching,
} from "../../generated/model_config_pb.ts";
import { ELEMENT_BYTES } from "../../tensor/datatype.ts";
import { packStrings } from "../../tensor/strings.ts";
import type { Shape, Tensor } from "../../tensor/tensor.ts";
import { zeros } from "./zeros.ts";

/** The inputs that tell a model where in its sequence a request stands. */
export class ControlInputs {
  /** For a row that holds no request. */
  readonly notReady: readonly Tensor[];
  readonly #model: string;
  /** Indexed by a request's flags. */
  readonly #signals: readonly (readonly Tensor[])[];
  readonly #id: Tensor | undefined;

  constructor(config: ModelConfig, settings: ModelSequenceBatching) {
    this.#model = config.name;
    const shape = config.maxBatchSize > 0 ? [1, 1] : [1];
    const controls = settings.controlInput.flatMap(({ name, control: list }) =>
      list.map((control) => ({ name, control })),
    );
    const signals = (flags: number, ready: boolean): Tensor[] =>
      controls
        .filter(({ control }) => control.kind !== Kind.CONTROL_SEQUENCE_CORRID)
        .map(({ name, control }) => signal(name, shape, control, ready && isRaised(control.kind, flags)));
    this.#signals = [0, SEQUENCE_START, SEQUENCE_END, SEQUENCE_START | SEQUENCE_END].map((flags) =>
      signals(flags, true),
    );
    const id = controls.find(({ control }) => control.kind === Kind.CONTROL_SEQUENCE_CORRID);
    this.#id = id && zeros(id.name, datatypeOf(id.control.dataType), shape);
    this.notReady = [...signals(0, false), ...(this.#id ? [this.#id] : [])];
  }

  signals(flags: number): readonly Tensor[] {
    return this.#signals[flags & (SEQUENCE_START | SEQUENCE_END)] as readonly Tensor[];
  }

  /** An id that the model can take, for a sequence that the server names. */
  idFrom(serial: bigint): SequenceId {
    return this.#id?.datatype === "BYTES" ? String(serial) : serial;
  }

  /** The id as an input, if the model wants one. Throws if it is of the wrong type. */
  identify(id: SequenceId): readonly Tensor[] {
    if (!this.#id) return [];
    const { datatype } = this.#id;
    if ((typeof id === "string") !== (datatype === "BYTES")) {
      const [given, remedy] = typeof id === "string" ? ["STRING", "a number"] : ["UINT64", "a string"];
      throw invalid(
        `sequence batching control 'CONTROL_SEQUENCE_CORRID' data-type is '${given}', but model ` +
          `'${this.#model}' expects '${datatype === "BYTES" ? "STRING" : datatype}'. Send ${remedy} as sequence_id.`,
      );
    }
    if (typeof id === "string") return [{ ...this.#id, data: packStrings([id]) }];
    const data = Buffer.alloc(ELEMENT_BYTES.UINT64);
    data.writeBigUInt64LE(BigInt.asUintN(64, id));
    return [{ ...this.#id, data: data.subarray(0, ELEMENT_BYTES[datatype]) }];
  }
}

function isRaised(kind: Kind, flags: number): boolean {
  if (kind === Kind.CONTROL_SEQUENCE_READY) return true;
  return (flags & (kind === Kind.CONTROL_SEQUENCE_START ? SEQUENCE_START : SEQUENCE_END)) !== 0;
}

function signal(name: string, shape: Shape, control: Control, raised: boolean): Tensor {
  const index = Number(raised);
  const integer = control.int32FalseTrue[index];
  const float = control.fp32FalseTrue[index];
  if (integer !== undefined) {
    return { name, shape, datatype: "INT32", data: Buffer.from(Int32Array.of(integer).buffer) };
  }
  if (float !== undefined) {
    return { name, shape, datatype: "FP32", data: Buffer.from(Float32Array.of(float).buffer) };
  }
  return { name, shape, datatype: "BOOL", data: Buffer.of(Number(control.boolFalseTrue[index])) };
}
