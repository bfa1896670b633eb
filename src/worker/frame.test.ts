import assert from "node:assert/strict";
import { Writable } from "node:stream";
import { test } from "node:test";
import fc from "fast-check";
import { loadLibc } from "../base/libc.ts";
import { once } from "../base/scope.ts";
import { BLANK_REQUEST } from "../contract/inference.ts";
import { flatten, payloadOf } from "../tensor/payload.ts";
import { HEADER_BYTES, Kind, NONE } from "./frame.ts";
import { FrameReader } from "./frame-reader.ts";
import { FrameWriter } from "./frame-writer.ts";
import { requestFrame, requestOf } from "./metadata.ts";
import { SharedFile } from "./shared-file.ts";
import { SHARED_FROM_BYTES, TensorMemory } from "./tensor-memory.ts";

/** The server's writer and a worker's reader, over one shared file. */
function link(t, libc) {
  const file = SharedFile.create(libc);
  t.after(() => file[Symbol.dispose]());
  const owner = { lease: () => once(() => {}), used: () => {} };
  const memory = new TensorMemory(file, "server", owner);
  const [writes, frames] = [[], []];
  const socket = new Writable({
    write(chunk, _encoding, done) {
      writes.push(chunk);
      done();
    },
  });
  const writer = new FrameWriter(socket, memory);
  const reader = new FrameReader(new TensorMemory(file, "worker", owner), (frame) => frames.push(frame));
  const sentBytes = () => {
    writer.flush();
    return Buffer.concat(writes.splice(0));
  };
  const carry = (frame) => {
    writer.write(frame);
    reader.push(sentBytes());
    return frames.pop();
  };
  return { memory, writer, reader, writes, frames, sentBytes, carry };
}

const bytesFrame = (data) => ({
  kind: Kind.REQUEST,
  flags: 0,
  id: 1,
  metadata: undefined,
  tensors: [{ name: "X", datatype: "UINT8", shape: [data.length], data }],
  outputs: NONE,
});

const anyTensor = fc
  .tuple(fc.string({ unit: "binary" }), fc.nat(2 * SHARED_FROM_BYTES), fc.nat(255))
  .map(([name, size, fill]) => ({ name, datatype: "UINT8", shape: [size], data: Buffer.alloc(size, fill) }));
const anyFrame = fc.record(
  {
    kind: fc.constantFrom(Kind.REQUEST, Kind.RESPONSE, Kind.MESSAGE, Kind.RESULT),
    flags: fc.nat(31),
    instance: fc.nat(112),
    id: fc.maxSafeNat(),
    metadata: fc.option(fc.string({ unit: "binary" }), { nil: undefined }),
    tensors: fc.array(anyTensor, { maxLength: 3 }),
    outputs: fc.array(fc.string(), { maxLength: 2 }),
  },
  { noNullPrototype: true },
);

for (const [how, libc] of [
  ["mapped", loadLibc()],
  ["copied", undefined],
]) {
  test(`frames arrive whole however their bytes are cut, with shared memory ${how}`, (t) => {
    const { writer, reader, frames, sentBytes } = link(t, libc);
    const property = fc.property(fc.array(anyFrame), fc.integer({ min: 1, max: 9000 }), (sent, step) => {
      for (const frame of sent) writer.add(frame, frame.instance);
      const bytes = sentBytes();
      for (let at = 0; at < bytes.length; at += step) reader.push(bytes.subarray(at, at + step));
      assert.deepEqual(
        frames.map(({ lease, durationsUs, ...frame }) => frame),
        sent,
      );
      for (const { lease } of frames.splice(0)) lease?.[Symbol.dispose]();
    });
    fc.assert(property, { seed: 1, numRuns: 40 });
  });

  test(`a slot is used again only after its lease has ended, with shared memory ${how}`, (t) => {
    const { memory, carry } = link(t, libc);
    const large = (fill) => Buffer.alloc(SHARED_FROM_BYTES, fill);
    const first = memory.place(large(0));
    const held = carry(bytesFrame(payloadOf([large(1).subarray(9), large(1).subarray(0, 9)])));
    const next = memory.place(large(2));
    assert.deepEqual(flatten(held.tensors[0].data), large(1));
    held.lease[Symbol.dispose]();
    assert.equal(memory.place(large(3)), (first + next) / 2);
  });

  test(`trimming spares a slot that is held or lately used, with shared memory ${how}`, (t) => {
    const { memory, carry } = link(t, libc);
    const data = Buffer.alloc(SHARED_FROM_BYTES, 7);
    const held = carry(bytesFrame(data));
    assert.deepEqual([memory.trim(), memory.trim(), memory.trim()], [true, true, true]);
    assert.deepEqual(held.tensors[0].data, data);
    held.lease[Symbol.dispose]();
    carry(bytesFrame(data)).lease[Symbol.dispose]();
    assert.deepEqual([memory.trim(), memory.trim()], [true, false]);
  });
}

test("the frames of one turn of the event loop leave in one write", async (t) => {
  const { writer, writes } = link(t, undefined);
  for (const size of [1, 2, 3]) writer.write(bytesFrame(Buffer.alloc(size)));
  assert.equal(writes.length, 0);
  await new Promise(setImmediate);
  assert.equal(writes.length, 1);
});

test("a request's parameters keep their types and their exact values", (t) => {
  const parameters = new Map([
    ["big", 2n ** 64n - 1n],
    ["whole", 1],
    ["nan", Number.NaN],
    ["text", "1"],
    ["__proto__", true],
  ]);
  const request = { ...BLANK_REQUEST, id: "r", parameters, sequenceId: 5n, flags: 3, timeoutUs: 9 };
  assert.deepEqual(requestOf(link(t, undefined).carry(requestFrame(1, 0, request))), request);
});

for (const [fault, at, value, message] of [
  ["a size below the header's", 0, HEADER_BYTES - 1, /claims/],
  ["an unknown kind", 4, 9, /unknown kind/],
  ["metadata past its end", 8, 4096, /past its end/],
  ["a tensor past its end", -16, 4096, /past its end/],
  ["a slot in the reader's own area", -12, 2 ** 31, /where there is none/],
]) {
  test(`a frame with ${fault} is refused`, (t) => {
    const { writer, reader, sentBytes } = link(t, undefined);
    writer.write(bytesFrame(Buffer.alloc(8)));
    const bytes = sentBytes();
    bytes.writeUInt32LE(value, at < 0 ? bytes.length + at : at);
    assert.throws(() => reader.push(bytes), message);
  });
}
