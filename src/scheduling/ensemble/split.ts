import { cancellation, invalid, quote, StatusError } from "../../base/status.ts";
import { OWN_PARAMETERS } from "../../config/own-parameters.ts";
import { booleanParameter } from "../../config/parameters.ts";
import { Call, type CallHolder } from "../../contract/call.ts";
import { discard, type InferResponse, NO_PARAMETERS } from "../../contract/inference.ts";
import type { ModelConfig } from "../../generated/model_config_pb.ts";
import { copyOf, flatten, type Payload, slice } from "../../tensor/payload.ts";
import { packStrings, unpackStrings } from "../../tensor/strings.ts";
import { sameShape, showShape, type Tensor } from "../../tensor/tensor.ts";

const PARAMETER = OWN_PARAMETERS.splitBatches;
/**
 * Over all requests to an ensemble, though each may always run its equal share of them. Enough for a step to form
 * good batches, and few enough that large requests do not fill its queue.
 */
const MAX_ROWS_UNDER_WAY = 64;
/** All the rows of a request with more are bulk. Were its first ones not, a small request would wait behind those too. */
const MAX_SMALL_ROWS = 32;

/** What the split requests of one ensemble share. */
export interface SplitHost {
  runs: number;
  rowsUnderWay: number;
}

/** Whether each row of a request passes through the ensemble alone, so that its steps batch rows as suits them. */
export function splitsBatches(config: ModelConfig): boolean {
  return booleanParameter(config, PARAMETER) === true && config.maxBatchSize > 0;
}

/** One request whose rows run as calls of their own. The first failure ends it, once every row has ended. */
export class SplitRun implements CallHolder {
  readonly #host: SplitHost;
  readonly #call: Call;
  readonly #runRow: (row: Call) => void;
  readonly #inputs: readonly ((row: number) => Tensor)[];
  readonly #underWay = new Set<Call>();
  /** By row. Copies, so that no row holds a worker's memory while the others run. */
  readonly #outputs: (readonly Tensor[])[] = [];
  #nextRow = 0;
  #error: StatusError | undefined;
  /** A row may end while it is being started or cancelled. */
  #advancing = false;

  constructor(host: SplitHost, call: Call, runRow: (row: Call) => void) {
    this.#host = host;
    this.#call = call;
    this.#runRow = runRow;
    this.#inputs = call.request.inputs.map((input) => rowsOf(input, call.batchSize));
  }

  start(): void {
    this.#call.holder = this;
    this.#host.runs += 1;
    if (this.#call.cancelled) this.cancelled();
    else this.#advance();
  }

  cancelled(): void {
    this.#error ??= cancellation();
    this.#advance();
  }

  pausedChanged(): void {
    this.#advance();
  }

  #advance(): void {
    if (this.#advancing || this.#call.ended) return;
    this.#advancing = true;
    while (!this.#error && this.#nextRow < this.#call.batchSize && this.#hasRoom()) {
      this.#startRow(this.#nextRow++);
    }
    if (this.#error) for (const row of [...this.#underWay]) row.cancel();
    this.#advancing = false;
    if (this.#underWay.size > 0 || (!this.#error && this.#nextRow < this.#call.batchSize)) return;
    this.#host.runs -= 1;
    const outputs = this.#error ?? joined(this.#outputs);
    if (outputs instanceof StatusError) this.#call.fail(outputs);
    else this.#call.respond({ outputs, parameters: NO_PARAMETERS, error: undefined, lease: undefined }, true);
  }

  #hasRoom(): boolean {
    if (this.#call.paused) return false;
    const { runs, rowsUnderWay } = this.#host;
    return this.#underWay.size * runs < MAX_ROWS_UNDER_WAY || rowsUnderWay < MAX_ROWS_UNDER_WAY;
  }

  #startRow(index: number): void {
    const { request, context } = this.#call;
    const inputs = this.#inputs.map((rowOf) => rowOf(index));
    const respond = (response: InferResponse | undefined): void => this.#rowEnded(row, index, response);
    const row = new Call(
      { ...request, inputs },
      { respond },
      this.#call.batchSize > MAX_SMALL_ROWS ? { ...context, bulk: true } : context,
    );
    row.timer = this.#call.timer;
    this.#underWay.add(row);
    this.#host.rowsUnderWay += 1;
    this.#runRow(row);
  }

  #rowEnded(row: Call, index: number, response: InferResponse | undefined): void {
    this.#underWay.delete(row);
    this.#host.rowsUnderWay -= 1;
    this.#error ??= response?.error;
    this.#outputs[index] = response?.outputs.map((each) => ({ ...each, data: copyOf(each.data) })) ?? [];
    discard(response);
    this.#advance();
  }
}

function rowsOf(tensor: Tensor, rows: number): (row: number) => Tensor {
  const withData = (data: Payload): Tensor => ({ ...tensor, shape: [1, ...tensor.shape.slice(1)], data });
  if (tensor.datatype === "BYTES") {
    const strings = unpackStrings(tensor.data);
    const count = strings.length / rows;
    return (row) => withData(packStrings(strings.slice(row * count, (row + 1) * count)));
  }
  const bytes = tensor.data.length / rows;
  return (row) => withData(slice(tensor.data, row * bytes, (row + 1) * bytes));
}

function joined(rows: readonly (readonly Tensor[])[]): Tensor[] | StatusError {
  const outputs: Tensor[] = [];
  for (const first of rows[0] ?? []) {
    const pieces: Buffer[] = [];
    for (const row of rows) {
      const part = row.find(({ name }) => name === first.name);
      if (part?.datatype !== first.datatype || part.shape[0] !== 1 || !sameShape(part.shape, first.shape)) {
        return invalid(
          `the rows of output ${quote(first.name)} cannot be joined: ${showShape(first.shape)} and ` +
            `${part ? showShape(part.shape) : "nothing"}. Send one row a request, or remove ${quote(PARAMETER)}.`,
        );
      }
      pieces.push(flatten(part.data));
    }
    outputs.push({ ...first, shape: [rows.length, ...first.shape.slice(1)], data: Buffer.concat(pieces) });
  }
  return outputs;
}
