import assert from "node:assert/strict";
import { test } from "node:test";
import { IMAGE_CLASSIFICATION } from "./image-classification.ts";
import { IMAGE_EMBEDDING } from "./image-embedding.ts";

const VISION = { num_channels: 3 };
const CASES = [
  ["image-classification", "", "ViTForImageClassification", VISION],
  ["image-classification", "", "DeiTForImageClassificationWithTeacher", VISION],
  ["image-classification", "", "", { pretrained_cfg: {}, num_classes: 1000 }],
  ["image-embedding", "image-classification", "", { pretrained_cfg: {}, num_classes: 0 }],
  ["image-embedding", "image-feature-extraction", "ViTForImageClassification", VISION],
  ["image-embedding", "", "Dinov2Model", VISION],
  ["image-embedding", "feature-extraction", "ViTModel", VISION],
  ["image-embedding", "", "CLIPModel", { model_type: "clip" }],
  ["image-embedding", "zero-shot-image-classification", "SiglipModel", { model_type: "siglip" }],
  [undefined, "feature-extraction", "BertModel", { model_type: "bert" }],
  [undefined, "", "CLIPTextModelWithProjection", { model_type: "clip" }],
  [undefined, "", "DetrForObjectDetection", VISION],
  [undefined, "image-to-text", "VisionEncoderDecoderModel", {}],
];

test("a model of pictures is told by its tag or its configuration, and no other model is taken for one", () => {
  for (const [expected, tag, architecture, config] of CASES) {
    const clues = { paths: [], tag, architecture, config };
    const found = [IMAGE_CLASSIFICATION, IMAGE_EMBEDDING].find((task) => task.detect(clues));
    assert.equal(found?.name, expected, JSON.stringify(clues));
  }
});
