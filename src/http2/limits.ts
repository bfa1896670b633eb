const KIB = 1024;
const MIB = 1024 * KIB;

/** Clients queue the calls beyond this. */
export const MAX_STREAMS = 10_000;
/** Large frames make tensors cheaper to read. A client is offered them once it has sent this much data. */
export const LARGE_FRAMES_AFTER_BYTES = 256 * KIB;
export const MAX_FRAME_BYTES = MIB;
/** Also the most that a paused stream holds. */
export const STREAM_WINDOW_BYTES = 2 * MIB;
/** It is refilled as bytes arrive, so that paused streams never hold up the others. */
export const CONNECTION_WINDOW_BYTES = 64 * MIB;

/** A request's headers, decoded, with 32 bytes added for each. Only that request is refused. */
export const MAX_HEADER_LIST_BYTES = 64 * KIB;
/** The same as sent. A block must be decoded even to be refused, so a larger one ends the connection. */
export const MAX_HEADER_BLOCK_BYTES = MIB;
/** The headers of a connection's open streams, and the data of its paused ones. */
export const MAX_HELD_BYTES = 256 * MIB;

/** A client that lets this much of acknowledgements and resets pile up is not read. */
export const MAX_UNSENT_CONTROL_BYTES = 64 * KIB;
/** After this many, other connections get a turn. */
export const FRAMES_PER_TURN = 1024;
/** Of frames that carry no part of a request, beyond those that the answers call for. */
export const OVERHEAD_BURST = 20_000;
export const OVERHEAD_PER_SECOND = 5000;
