/** Protobuf's wire types. */
export const VARINT = 0;
export const FIXED64 = 1;
export const SIZED = 2;
export const FIXED32 = 5;

export function tag(field: number, wireType: number): number {
  return field * 8 + wireType;
}

// The tags of the inference messages in grpc_service.proto. Each fits one byte.

/** What ModelInferRequest and ModelInferResponse share. */
export const MODEL_NAME = tag(1, SIZED);
export const MODEL_VERSION = tag(2, SIZED);
export const ID = tag(3, SIZED);
/** A tensor has its parameters under the same number. */
export const PARAMETERS = tag(4, SIZED);

export const REQUEST_INPUT = tag(5, SIZED);
export const REQUEST_OUTPUT = tag(6, SIZED);
export const REQUEST_RAW = tag(7, SIZED);
export const REQUEST_OUTPUT_PARAMETERS = tag(2, SIZED);

export const RESPONSE_OUTPUT = tag(5, SIZED);
export const RESPONSE_RAW = tag(6, SIZED);

export const STREAM_ERROR = tag(1, SIZED);
export const STREAM_RESPONSE = tag(2, SIZED);

export const TENSOR_NAME = tag(1, SIZED);
export const TENSOR_DATATYPE = tag(2, SIZED);
export const TENSOR_SHAPE = tag(3, SIZED);
export const TENSOR_DIMENSION = tag(3, VARINT);
export const TENSOR_CONTENTS = tag(5, SIZED);

export const ENTRY_KEY = tag(1, SIZED);
export const ENTRY_VALUE = tag(2, SIZED);

export const BOOL_PARAM = tag(1, VARINT);
export const INT64_PARAM = tag(2, VARINT);
export const STRING_PARAM = tag(3, SIZED);
export const DOUBLE_PARAM = tag(4, FIXED64);
export const UINT64_PARAM = tag(5, VARINT);
