import assert from "node:assert/strict";
import { test } from "node:test";
import { followProcessor, followTimm } from "./image-processor.ts";

const follow = (kind, settings = {}) =>
  followProcessor("acme/eye", { image_processor_type: `${kind}ImageProcessor`, ...settings }, "");
const sizes = ({ parameters: { resize, crop } }) => [resize, crop];

test("a bare number is a square or the shorter side, as the processor's class has it", () => {
  assert.deepEqual(sizes(follow("ViT", { size: 96 })), ["96x96", "none"]);
  assert.deepEqual(sizes(follow("CLIP", { size: 96, crop_size: 80 })), [96, "80x80"]);
  assert.deepEqual(sizes(followProcessor("acme/eye", { size: [48, 80] }, "vit")), ["80x48", "none"]);
});

test("ConvNeXt crops below 384, and stretches from there on", () => {
  assert.deepEqual(sizes(follow("ConvNext", { size: { shortest_edge: 383 } })), [437, "383x383"]);
  assert.deepEqual(sizes(follow("ConvNext", { size: { shortest_edge: 384 } })), ["384x384", "none"]);
});

test("what is switched off changes nothing", () => {
  const { parameters, size } = follow("ViT", { do_resize: false, do_rescale: false, do_normalize: false });
  const { resize, rescale, mean, std } = parameters;
  assert.deepEqual([size, resize, rescale, mean, std], [undefined, "none", 1, "0,0,0", "1,1,1"]);
});

test("a processor or a setting that cannot be followed is refused by name", () => {
  assert.throws(() => follow("EfficientNet"), /'EfficientNetImageProcessor'.*--weights=safetensors/);
  const odd = {
    size: { shortest_edge: 8, longest_edge: 9 },
    crop_size: { shortest_edge: 8 },
    resample: 5,
    do_pad: true,
    do_flip_channel_order: true,
    image_mean: [1, 2],
    rescale_factor: "1/255",
  };
  for (const [name, value] of Object.entries(odd))
    assert.throws(() => follow("CLIP", { [name]: value }), new RegExp(`'${name}' set to`));
  assert.throws(() => followTimm("acme/eye", { input_size: [3, 8, 8], crop_mode: "border" }), /'crop_mode'/);
});
