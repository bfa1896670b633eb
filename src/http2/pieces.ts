import { copyOf, Rope } from "../tensor/payload.ts";

const SMALL_PIECE_BYTES = 1024;
/** A view keeps the whole of its read from the socket alive. */
const MAX_WASTE_FACTOR = 8;

/** Adds a piece that must wait for others. However a client cuts its bytes, memory stays in proportion to them. */
export function keepPiece(pieces: Buffer[], piece: Buffer): void {
  const last = pieces.at(-1);
  if (last && last.length < SMALL_PIECE_BYTES && piece.length < SMALL_PIECE_BYTES) {
    pieces[pieces.length - 1] = copyOf(new Rope([last, piece], last.length + piece.length));
  } else {
    pieces.push(piece.length * MAX_WASTE_FACTOR < piece.buffer.byteLength ? copyOf(piece) : piece);
  }
}
