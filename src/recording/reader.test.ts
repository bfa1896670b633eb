import assert from "node:assert/strict";
import { appendFileSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test } from "node:test";
import { fileURLToPath } from "node:url";
import { gzipSync } from "node:zlib";
import { SEQUENCE_END, SEQUENCE_START } from "../contract/inference.ts";
import { flatten } from "../tensor/payload.ts";
import { encodeRecord } from "./encode.ts";
import { encodeFrame, FILE_HEADER_BYTES, fileHeader } from "./format.ts";
import { RecordingReader } from "./reader.ts";
import { sequencesOf } from "./record.ts";
import { recordOf, writeRecording } from "./testing/records.ts";
import { VERSION_1 } from "./testing/version-1.ts";

const SAMPLE = readFileSync(fileURLToPath(new URL("testing/version-1.rec", import.meta.url)));
const folder = mkdtempSync(join(tmpdir(), "recording-"));
after(() => rmSync(folder, { recursive: true }));

async function read(bytes) {
  const reader = new RecordingReader(join(folder, "read.rec"));
  writeFileSync(reader.path, bytes);
  const records = [];
  for await (const record of reader) records.push(record);
  return { records, warning: reader.warning };
}

const ends = VERSION_1.map((_, at) =>
  VERSION_1.slice(0, at + 1).reduce((sum, record) => sum + encodeRecord(record).length, FILE_HEADER_BYTES),
);
const recordsBefore = (byte) => VERSION_1.filter((_, at) => ends[at] <= byte);

test("a file of version 1 opens, and so does one written today", async () => {
  assert.deepEqual(await read(SAMPLE), { records: VERSION_1, warning: undefined });
  await writeRecording(join(folder, "new.rec"), VERSION_1);
  assert.deepEqual(await read(readFileSync(join(folder, "new.rec"))), {
    records: VERSION_1,
    warning: undefined,
  });
});

test("a file cut at any byte opens up to the cut, and says so", async () => {
  for (let size = 0; size < SAMPLE.length; size++) {
    const { records, warning } = await read(SAMPLE.subarray(0, size));
    assert.equal(records.length, recordsBefore(size).length);
    assert.match(warning, /cut short/);
  }
});

test("a changed bit, in a size too, ends the reading there", async () => {
  for (let at = FILE_HEADER_BYTES; at < SAMPLE.length; at += at < 48 ? 1 : 29) {
    const damaged = Buffer.from(SAMPLE);
    damaged[at] ^= 0x10;
    const { records, warning } = await read(damaged);
    assert.deepEqual(records, recordsBefore(at));
    assert.match(warning, /damaged/);
  }
});

test("a foreign, packed, later or missing file is refused with a remedy", async () => {
  await assert.rejects(read("{}"), /not a recording.*--record-traffic/);
  await assert.rejects(read(gzipSync(SAMPLE)), /gunzip/);
  await assert.rejects(read(Buffer.from(SAMPLE).fill(2, 12, 13)), /version 2.*Upgrade/);
  await assert.rejects(new RecordingReader(join(folder, "none"))[Symbol.asyncIterator]().next(), /ENOENT/);
});

test("unknown kinds are skipped, and wrong fields and joined files are reported", async () => {
  const later = encodeFrame({ kind: "note" }, 3);
  const withLater = await read(Buffer.concat([fileHeader(), later, SAMPLE.subarray(FILE_HEADER_BYTES)]));
  assert.deepEqual(withLater, { records: VERSION_1, warning: undefined });
  const short = recordOf("m", [{ name: "X", datatype: "FP32", shape: [2], data: Buffer.alloc(4) }], []);
  assert.match(
    (await read(Buffer.concat([fileHeader(), encodeRecord(short)]))).warning,
    /'size' is missing or wrong/,
  );
  assert.match((await read(Buffer.concat([SAMPLE, SAMPLE]))).warning, /joined/);
});

test("a number that is spelled in another way is reported, and not guessed at", async () => {
  const frame = encodeRecord(recordOf("m", [], []));
  const json = JSON.parse(frame.subarray(16, 16 + frame.readUInt32LE(0)));
  const given = (p) => read(Buffer.concat([fileHeader(), encodeFrame({ ...json, parameters: { p } })]));
  for (const p of [{ double: "inf" }, { double: "" }, { int: "" }, { int: "0x10" }]) {
    assert.match((await given(p)).warning, /'(double|int)' is missing or wrong/);
  }
  for (const value of [-0, 1e21, 5e-324, Number.NaN]) {
    const { records } = await given({ double: Object.is(value, -0) ? "-0" : String(value) });
    assert.equal(records[0].request.parameters.get("p"), value);
  }
});

test("a sequence is whole only with every step from its start to its end", () => {
  const step = (number, step, flags = 0) =>
    recordOf("m", [], [], { request: { sequenceId: 1n, flags }, sequence: { number, step } });
  const found = sequencesOf([
    step(1, 1, SEQUENCE_END),
    step(1, 0, SEQUENCE_START),
    step(2, 0, SEQUENCE_START),
    step(2, 2, SEQUENCE_END),
    step(3, 1, SEQUENCE_END),
  ]);
  assert.deepEqual(
    found.map(({ steps, whole }) => [steps.map(({ sequence }) => sequence.step), whole]),
    [
      [[0, 1], true],
      [[0], false],
    ],
  );
});

test("a file that grows is read as far as it went at the start, which is no damage", async () => {
  const input = { name: "X", datatype: "UINT8", shape: [2 ** 20], data: Buffer.alloc(2 ** 20) };
  const frame = flatten(encodeRecord(recordOf("m", [input], [])));
  const reader = new RecordingReader(join(folder, "growing.rec"));
  writeFileSync(reader.path, Buffer.concat([fileHeader(), frame, frame]));
  let count = 0;
  for await (const _ of reader) if (++count < 5) appendFileSync(reader.path, frame);
  assert.deepEqual([count, reader.isDamaged], [2, false]);
});
