import assert from "node:assert/strict";
import { test } from "node:test";
import { filled } from "../../config/testing/configs.ts";
import { flatten } from "../../tensor/payload.ts";
import { unpackStrings } from "../../tensor/strings.ts";
import { MIB, refusal, start } from "../testing/rig.ts";
import { MAX_FORM_PARTS } from "../transport/form.ts";

const GENERATE = "/v2/models/m/generate";
const input = (name, type, more = "") => `input { name: "${name}" data_type: TYPE_${type} dims: 1 ${more} }`;
const PICTURES = `max_batch_size: 8 ${input("image", "STRING")} ${input("note", "STRING", "optional: true")} ${input("scale", "FP32", "optional: true")}`;
const JPEG = Buffer.from("ffd8ffe000104a46494600", "hex");
const CURL = { "Content-Type": "application/x-www-form-urlencoded" };
const FORM = { "Content-Type": "multipart/form-data; boundary=edge" };

async function serve(t, config = PICTURES, options = {}) {
  const rig = await start(t, options);
  rig.service.config = filled(config);
  rig.service.onCall = (call) => call.respond({ outputs: [] });
  async function reached(answer) {
    const response = await answer;
    assert.equal(response.status, 200, await response.text());
    return rig.service.calls.at(-1).request;
  }
  function form(parts, path = GENERATE) {
    const body = new FormData();
    for (const [name, value] of parts) body.append(name, Buffer.isBuffer(value) ? new Blob([value]) : value);
    return rig.get(path, { method: "POST", body });
  }
  return { ...rig, reached, form };
}

const part = (name, data) =>
  Buffer.concat(
    [`--edge\r\nContent-Disposition: form-data; name="${name}"\r\n\r\n`, data, "\r\n"].map((each) =>
      Buffer.from(each),
    ),
  );
const END = Buffer.from("--edge--\r\n");

test("repeated files are a batch, a lone field holds for each row, and other fields are parameters", async (t) => {
  const { form, reached } = await serve(t);
  const fields = Object.entries({ note: "né", scale: "0.5", id: "007", k: "3", fast: "true", zip: "01234" });
  for (const path of [GENERATE, `${GENERATE}_stream`]) {
    const request = await reached(form([["image", JPEG], ["image", Buffer.alloc(0)], ...fields], path));
    const [image, note, scale] = request.inputs;
    for (const { shape } of request.inputs) assert.deepEqual(shape, [2, 1]);
    assert.deepEqual(unpackStrings(image.data), [JPEG, Buffer.alloc(0)]);
    assert.deepEqual(unpackStrings(note.data).map(String), ["né", "né"]);
    assert.deepEqual(flatten(scale.data), Buffer.from(Float32Array.of(0.5, 0.5).buffer));
    assert.deepEqual(Object.fromEntries(request.parameters), { id: "007", k: 3n, fast: true, zip: "01234" });
    assert.equal(request.id, "007");
  }
});

test("a form's `parameters` is an object, as in JSON", async (t) => {
  const { form, reached } = await serve(t);
  const send = (json) => form(Object.entries({ image: JPEG, parameters: json }));
  const { inputs, parameters } = await reached(send('{"k": 3, "zip": "1234", "note": "a"}'));
  assert.deepEqual(Object.fromEntries(parameters), { k: 3n, zip: "1234" });
  assert.deepEqual(inputs.map(({ name }) => name).sort(), ["image", "note"]);
  assert.match(await refusal(send("fast")), /^400 .*object for keyword: 'parameters'/);
  assert.match(await refusal(form([["image", JPEG]], "/")), /^400 .*--data-binary.*generate/);
});

test("a file that is full of near boundaries arrives unchanged", async (t) => {
  const { post, reached } = await serve(t);
  const file = Buffer.from(
    Array.from({ length: 200_000 }, (_, at) => `${"\r\n--edg".slice(0, at % 8)}${at % 3 ? "" : at}`).join(""),
  );
  const { inputs } = await reached(
    post(GENERATE, Buffer.concat([part("image", file), part("image", file), END]), FORM),
  );
  assert.ok(unpackStrings(inputs[0].data).every((each) => each.equals(file)));
});

test("a form that is malformed, too large or meant for another model is refused with the cause", async (t) => {
  const { form, post } = await serve(t, PICTURES, { maxInputBytes: MIB });
  const whole = Buffer.concat([part("image", JPEG), part("note", "a"), END]);
  for (let length = 2; length < whole.length - 2; length += 7) {
    assert.match(
      await refusal(post(GENERATE, whole.subarray(0, length), FORM)),
      /^400 the multipart form cannot be read/,
    );
  }
  const files = (count) => Array(count).fill(["image", JPEG]);
  for (const [answer, expected] of [
    [post(GENERATE, whole, { "Content-Type": "multipart/form-data" }), /^400 .*Boundary not found/],
    [post(GENERATE, Buffer.from(whole.toString().replace("name=", "a=")), FORM), /^400 .*no name/],
    [form([["file", JPEG]]), /^400 'file' is a file.*takes 'image', 'note', 'scale'/],
    [
      form([
        ["k", "1"],
        ["k", "2"],
      ]),
      /^400 'k' is repeated/,
    ],
    [form([["scale", "big"]]), /^400 .*'scale'/],
    [
      post(GENERATE, Buffer.concat([...Array(MAX_FORM_PARTS + 1).fill(part("image", "a")), END]), FORM),
      /^400 a form may have 1024 parts/,
    ],
    [form([["image", Buffer.alloc(MIB)]]), /^400 .*--http-max-input-size/],
    [form([...files(8), ["note", "a".repeat(MIB / 4)]]), /^400 With input 'note'.*--http-max-input-size/],
  ]) {
    assert.match(await refusal(answer), expected);
  }
});

test("a body that is not text, or that says what it is, is the required BYTES input", async (t) => {
  const { post, reached } = await serve(t);
  for (const [file, headers] of [
    [JPEG, {}],
    [JPEG, CURL],
    [Buffer.from("\0\0\0 ftypM4A "), CURL],
    [Buffer.from("RIFF$\0\0\0WAVE"), CURL],
    [Buffer.from("<svg/>"), { "Content-Type": "image/svg+xml" }],
  ]) {
    const [{ name, shape, data }] = (await reached(post(GENERATE, file, headers))).inputs;
    assert.deepEqual([name, shape, unpackStrings(data)], ["image", [1, 1], [file]]);
  }
  const two = await serve(t, input("a", "STRING") + input("b", "STRING"));
  assert.match(await refusal(two.post(GENERATE, JPEG)), /^400 .*any of 'a', 'b'.*curl -F/);
  const none = await serve(t, input("a", "FP32"));
  assert.match(await refusal(none.post(GENERATE, JPEG)), /^400 failed to parse the request JSON/);
});

test("JSON is JSON under any Content-Type, and a slip in it is not taken for a file", async (t) => {
  const { post, reached } = await serve(t);
  const json = '{"image": "a"}';
  const spellings = [` \n${json}`, `\ufeff${json}`].flatMap((text) => {
    const wide = Buffer.from(text, "utf16le");
    return [Buffer.from(text), wide, Buffer.from(wide).swap16()];
  });
  for (const headers of [{}, CURL, FORM, { "Content-Type": "application/octet-stream" }]) {
    for (const body of spellings) {
      assert.deepEqual(
        unpackStrings((await reached(post(GENERATE, body, headers))).inputs[0].data).map(String),
        ["a"],
      );
    }
  }
  for (const body of ["'{image: a}'", "[1]", "image=a", "cat.jpg", "héllo"]) {
    assert.match(await refusal(post(GENERATE, body, CURL)), /^400 failed to parse the request JSON/);
  }
});

test("administration takes no form, which any site's page could post", async (t) => {
  const { form, service } = await serve(t);
  service.loadModel = assert.fail;
  assert.match(await refusal(form([["a", "b"]], "/v2/repository/models/m/load")), /^400 failed to parse/);
});
