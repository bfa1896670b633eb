// What the form makes of pastes and files, with no browser.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { test } from "node:test";
import { ONE_LINE, write } from "../../console/data/json.ts";
import { Mistake, ShapeMistake } from "../../console/request/draft.ts";
import { readTensor, tensorOf } from "../../console/request/read/tensor.ts";

const portOf = (datatype, shape, maxBatchSize = 0) => ({
  name: "x",
  datatype,
  shape,
  maxBatchSize,
  optional: false,
});
const fileOf = (name, content) => ({ text: "", file: { name, blob: new Blob([content]) } });
const utf16 = (text) => Buffer.from(text, "utf16le");

async function read(datatype, declared, given, change = {}) {
  const draft = { ...(typeof given === "string" ? { text: given } : given), ...change };
  const { value, notes, choices } = await readTensor(portOf(datatype, declared), draft);
  return { shape: value.shape, data: write(value.data, ONE_LINE), notes: notes.join(" "), choices };
}

const SIX = "[1, 2, 3, 4, 5, 6]";
const CLEAR = [
  ["FP32", [-1], "0,5\t1,25", [2], "[0.5, 1.25]", /decimal marks/],
  ["FP32", [-1], "0,5 1,25", [2], "[0.5, 1.25]", /decimal marks/],
  ["FP32", [-1], "1.234,50;2", [2], "[1234.50, 2]", /decimal marks/],
  ["FP32", [1], "1,234.50", [1], "[1234.50]", /thousands/],
  ["FP32", [-1], "1,234.50\t7", [2], "[1234.50, 7]", /thousands/],
  ["FP32", [-1], '"1,234.50",7', [2], "[1234.50, 7]", /thousands/],
  ["FP32", [-1], "0,5\n1,25\n", [2], "[0.5, 1.25]", /decimal marks/],
  ["FP32", [3], "255,255,255", [3], "[255, 255, 255]"],
  ["FP32", [-1], "1,2,3", [3], "[1, 2, 3]"],
  ["FP32", [-1], "1, 234.50", [2], "[1, 234.50]"],
  ["FP32", [-1], "[1,234.50]", [2], "[1, 234.50]"],
  ["FP32", [-1], "+1. .5 −2 1E3 -0 nan -inf", [7], "[1, 0.5, -2, 1E3, -0.0, NaN, -Infinity]"],
  ["FP32", [-1], "(5,)", [1], "[5]"],
  ["FP32", [-1, -1], "[[1,2,3],[4,5,6]]", [2, 3], SIX],
  ["FP32", [-1, -1, -1], "((1, 2, 3), (4, 5, 6))", [1, 2, 3], SIX],
  ["FP32", [-1, 2, 3, 1], "[[1,2,3],[4,5,6]]", [1, 2, 3, 1], SIX],
  ["FP32", [-1, 3], "[[[1,2,3]],[[4,5,6]]]", [2, 3], SIX],
  ["FP32", [-1, -1], "[1,2,3]\n[4,5,6]\n", [2, 3], SIX],
  ["FP32", [-1, -1], "[[1. 2. 3.]\n [4. 5. 6.]]", [2, 3], SIX],
  ["FP32", [-1, -1], "array([[1., 2., 3.],\n       [4., 5., 6.]], dtype=float32)", [2, 3], SIX],
  ["FP32", [-1, -1], "tensor([[1, 2, 3], [4, 5, 6]], device='cuda:0', grad_fn=<AddBackward0>)", [2, 3], SIX],
  ["FP32", [-1], "[np.float32(1.5), np.int64(2)]", [2], "[1.5, 2]"],
  ["FP32", [-1, -1], "1\t2\t3\r\n4\t5\t6\r\n", [2, 3], SIX],
  ["FP32", [-1, -1], "  1  2 3 \n 4 5  6", [2, 3], SIX],
  [
    "FP32",
    [-1, -1],
    '\ufeff"a","b","c"\r\n"1","2","3"\r\n\r\n"4","5","6"\r\n,,\r\n',
    [2, 3],
    SIX,
    /header.*a, b, c/,
  ],
  ["FP32", [-1, -1], "sep=;\n1;2;3\n4;5;6", [2, 3], SIX],
  ["FP32", [-1, -1], "1\n2\n3", [3, 1], "[1, 2, 3]"],
  ["FP32", [-1, 3], "1\n2\n3", [1, 3], "[1, 2, 3]"],
  ["FP32", [-1, 3], "1 2 3 4 5 6", [2, 3], SIX],
  ["FP32", [-1, -1], '{"x": [[1,2,3],[4,5,6]], "y": 0}', [2, 3], SIX],
  ["FP32", [-1, -1], `{"inputs": [{"name": "x", "shape": [3, 2], "data": ${SIX}}]}`, [3, 2], SIX],
  ["FP32", [-1, 3], "7", [1, 3], "[7, 7, 7]", /one value 3 times/],
  ["FP32", [-1, -1], "a,b,c,\n1,2,3,\n4,5,6,\n", [2, 3], SIX],
  ["FP32", [-1, -1], "```json\n[[1,2,3],[4,5,6]]\n```\n", [2, 3], SIX],
  ["FP32", [-1], "[1, 2, 3\n4, 5, 6,]", [6], SIX],
  ["BYTES", [-1], fileOf("a.csv", "id, x\n1, a\n2, b"), [2], '["a", "b"]', /space after/],
  ["FP32", [-1], "[]", [0], "[]"],
  ["INT32", [-1], "1. 2.0 3e2 007 -4.50e1", [5], "[1, 2, 300, 7, -45]"],
  ["INT32", [-1], "1,2", [2], "[1, 2]"],
  ["UINT64", [1], "18446744073709551615", [1], "[18446744073709551615]"],
  ["BOOL", [-1], "array([ True, False])", [2], "[true, false]"],
  ["BYTES", [-1], "['a', 'b']", [2], '["a", "b"]'],
  [
    "BYTES",
    [-1],
    String.raw`["it's", 'a\n\'b\'', b'\xc3\xa9', "\ud83c\udf19"]`,
    [4],
    String.raw`["it's", "a\n'b'", "é", "🌙"]`,
  ],
  ["BYTES", [-1, -1], "array([['a'], ['b']], dtype='<U1')", [2, 1], '["a", "b"]'],
  ["BYTES", [-1], '"a, b","c ""d"""', [2], String.raw`["a, b", "c \"d\""]`],
  ["BYTES", [-1], "[CLS] a, b\nc ", [1], String.raw`["[CLS] a, b\nc "]`],
  ["BYTES", [1], '{"a": 1}', [1], String.raw`["{\"a\": 1}"]`],
  [
    "BYTES",
    [-1, 1],
    fileOf("a.csv", 'id;x\r\n1;"a\nb"\r\n2;c, d\r\n'),
    [2, 1],
    String.raw`["a\nb", "c, d"]`,
    /Only column 2/,
  ],
  ["FP32", [-1, -1], fileOf("a.txt", utf16("\ufeff1\t2\t3\r\n4\t5\t6\r\n")), [2, 3], SIX],
  ["BYTES", [-1], fileOf("a.csv", utf16("\ufeffx\r\né\r\n🌙\r\n").swap16()), [2], '["é", "🌙"]'],
  ["BYTES", [-1], fileOf("a.json", '\ufeff{"x": ["a", "b"]}'), [2], '["a", "b"]'],
];

test("what is clear is read, with its shape", async () => {
  for (const [datatype, declared, given, shape, data, note = /^/] of CLEAR) {
    const reading = await read(datatype, declared, given).catch((error) => assert.fail(`${given}: ${error}`));
    assert.deepEqual([reading.shape, reading.data], [shape, data], given);
    assert.ok(reading.notes.includes(`in the shape [${shape.join(", ")}]`), reading.notes);
    assert.match(reading.notes, note);
  }
});

const REFUSED = [
  ["FP32", [-1], "(5.00)", /negative amount/],
  ["FP32", [-1], "(1,234.50)", /negative amount/],
  ["FP32", [-1], "1\t(5.00)", /negative amount/],
  ["FP32", [-1], "1\t\t3", /Row 1, column 2 is empty/],
  ["FP32", [-1], "\t2\t3", /Row 1, column 1 is empty/],
  ["FP32", [-1], "0,5\t\t3", /Row 1, column 2 is empty/],
  ["FP32", [-1, -1], "1,2,3\n4,5,\n", /Row 2, column 3 is empty/],
  ["FP32", [-1], "1\n\n3", /Row 2, column 1 is empty/],
  ["FP32", [-1], "[1,,3]", /missing/],
  ["FP32", [-1], "[1, null]", /'null' is not a number/],
  ["FP32", [-1], "NA\n1", /'NA' is not a number/],
  ["FP32", [-1], "[0,5 1,25]", /commas between some/],
  ["FP32", [-1], "[0,5\n1,25]", /commas between some/],
  ["FP32", [-1, -1], "1,2,\n4,5,", /Row 1, column 3 is empty/],
  ["FP32", [-1, -1], "Report,\na,b\n1,2", /one full row of names/],
  ["FP32", [-1], "0.5;1,5", /'1,5' is not a number/],
  ["FP32", [-1], "1 234,5", /not a number/],
  ["FP32", [-1], "1\u00a0234", /not a number/],
  ...["50%", "$5", "0x10", "1_000", "1-2"].map((text) => ["FP32", [-1], text, /not a number/]),
  ["FP32", [-1], "1e999", /too large/],
  ["FP32", [-1], "array([0., 1., ..., 9.], shape=(2000,))", /not printed/],
  ["FP32", [-1], "[1, 2", /not closed/],
  ["FP32", [-1], "[1, 2)", /cannot be read/],
  ["FP32", [-1], "[".repeat(100_000), /deep/],
  ["FP32", [-1], "", /Enter a value/],
  ["FP32", [3], "[1]", /takes 3 values, and there is 1/],
  ["FP32", [3], "1,2", /takes 3 values, and there are 2/],
  ["FP32", [-1, -1], "[[1,2,3],[4]]", /differ in length/],
  ["FP32", [-1, -1], "1 2 3\n4", /differ in length/],
  ["FP32", [-1, -1], ",a,b\n0,1,2", /may be an index/],
  ["FP32", [3, 2], "[[1,2,3],[4,5,6]]", /have the shape \[2, 3\]/],
  ["FP32", [-1], fileOf("a.csv", Buffer.from("1,2", "utf16le").fill(255, 0, 1)), /not text in UTF-8/],
  ["BYTES", [-1], fileOf("a.csv", utf16("a\r\nb")), /not text in UTF-8/],
  ["BYTES", [-1], fileOf("a.csv", utf16("\ufeff\0a\0")), /not text in UTF-8/],
  ["FP32", [-1], fileOf("a.npz", "PK\x03\x04"), /archive/],
  ["FP32", [-1], { text: "", file: { name: "a.npy" } }, /Add it again/],
  ["INT32", [-1], "1.5", /not a whole number/],
  ["INT32", [-1], "1e-999999", /not a whole number/],
  ["INT32", [-1], "1.000", /may be 1 or 1000/],
  ["INT8", [-1], "128", /does not fit INT8/],
  ["UINT8", [-1], "-1", /does not fit UINT8/],
  ["BYTES", [-1], "['a', 'b", /starts as a list/],
  ["BYTES", [-1], "['a', None]", /no quotes/],
];

test("what is wrong or unclear is named", async () => {
  for (const [datatype, declared, given, message] of REFUSED) {
    const refusal = await read(datatype, declared, given).catch((error) => error);
    assert.ok(refusal instanceof Mistake, `${given} gave ${refusal.data ?? refusal.stack}`);
    assert.match(refusal.message, message);
  }
  await assert.rejects(read("FP32", [-1], "1 2", { shape: "3" }), ShapeMistake);
  await assert.rejects(read("FP32", [-1], "1 2", { shape: "1 2" }), ShapeMistake);
  await assert.rejects(readTensor(portOf("FP32", [-1, 1], 2), { text: "1 2 3" }), /3 rows.*2 at most/);
});

test("where there is more than one reading, each is offered and none is taken", async () => {
  const cases = [
    ["FP32", [-1], "1,234.50", ["[1, 234.50]", "[1234.50]"]],
    ["FP32", [-1], "1,234", ["[1, 234]", "[1.234]", "[1234]"]],
    ["FP32", [-1], "1,234\t5,678", ["[1.234, 5.678]", "[1234, 5678]"]],
    ["FP32", [-1, -1], "0,5\n1,25", ["[0, 5, 1, 25]", "[0.5, 1.25]"]],
    ["FP32", [-1, 6], "[[1,2,3],[4,5,6]]", [SIX]],
    ["BYTES", [1], "['a', 'b']", [`["['a', 'b']"]`]],
    ["BYTES", [-1], fileOf("a.csv", Buffer.from("café\r\nthé", "latin1")), ['["café", "thé"]']],
    ["BYTES", [-1], fileOf("a.csv", "a,b\nc,d"), ['["a", "c"]', '["b", "d"]', String.raw`["a,b\nc,d"]`]],
  ];
  for (const [datatype, declared, given, expected] of cases) {
    const { choices } = await read(datatype, declared, given).then(assert.fail, (error) => error);
    const readings = await Promise.all(choices.map(({ change }) => read(datatype, declared, given, change)));
    assert.deepEqual(
      readings.map(({ data }) => data),
      expected,
    );
  }
});

test("NumPy's own files are read in every byte order, layout and version", async () => {
  const script = `
import io, json, numpy as np
def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue().hex()
cube = np.arange(24).reshape(2, 3, 4)
types = [order + kind for order in "<>" for kind in "i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8".split()]
print(json.dumps({
    "cubes": [saved(cube.astype(each, order=layout), (version, 0)) for each in types for layout in "CF" for version in (1, 2, 3)],
    "texts": [saved(np.array(["a", "é🌙"], each)) for each in ("<U3", ">U3")] + [saved(np.array([b"a", "é🌙".encode()]))],
    "tenth": saved(np.float32([0.1])), "long": saved(np.array(2**63 - 1)), "flags": saved(np.array([True, False])),
    "objects": saved(np.array([None])), "complex": saved(np.array([1j])), "records": saved(np.zeros(1, [("a", "f4")])),
}))`;
  const files = JSON.parse(execFileSync("python3", ["-c", script], { encoding: "utf8" }));
  const npy = (hex) => fileOf("a.npy", Buffer.from(hex, "hex"));
  for (const hex of files.cubes) {
    const { shape, data } = await read("INT32", [-1, -1, -1], npy(hex));
    assert.deepEqual([shape, JSON.parse(data)], [[2, 3, 4], [...Array(24).keys()]]);
  }
  for (const hex of files.texts) assert.equal((await read("BYTES", [-1], npy(hex))).data, '["a", "é🌙"]');
  assert.equal((await read("FP32", [1], npy(files.tenth))).data, "[0.1]");
  assert.equal((await read("FP64", [1], npy(files.tenth))).data, `[${Math.fround(0.1)}]`);
  assert.equal((await read("INT64", [1], npy(files.long))).data, "[9223372036854775807]");
  assert.equal((await read("BOOL", [2], npy(files.flags))).data, "[true, false]");
  await assert.rejects(read("INT32", [1], npy(files.tenth)), /not a whole number/);
  await assert.rejects(read("FP32", [1], npy(files.tenth.slice(0, -2))), /cut short/);
  await assert.rejects(read("FP32", [2], npy(files.texts[0])), /holds texts/);
  for (const kind of ["objects", "complex", "records"])
    await assert.rejects(read("FP32", [1], npy(files[kind])), /astype/);
});

test("a long input is read in many short steps", () => {
  const values = Array(10_240).fill("0.5");
  for (const text of [values.join("\n"), values.join(", "), `[${values}]`, `[[${values.join("],[")}]]`]) {
    assert.ok([...tensorOf(portOf("FP32", [-1]), { text })].length > 10);
  }
});
